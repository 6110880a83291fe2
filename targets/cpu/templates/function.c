/* One graph for one trial. Its weights are an argument, so new ones need no new build. */
#include <stddef.h>
#include <stdint.h>

#define LANES {{ machine.lanes }}

{% include "vector.h" %}
{% include "functions.h" %}
{{ program.kernels }}

size_t arena_floats(void) { return {{ program.arena_floats }}; }

void run(float *const *ports, const float *constants, float *arena)
{
{%- for name in ports %}
    float *{{ name }} = ports[{{ loop.index0 }}];
{%- endfor %}
{{ program.calls }}
}
