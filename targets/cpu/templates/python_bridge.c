/* Lets Python call the model as a built-in function. Through ctypes, the call would take as long
 * as a small model. Only the stable ABI is used, declared here so that no headers are needed. */
#include "model.c"

typedef struct PyObject PyObject;
typedef struct {
    void *buf;
    PyObject *obj;
    ptrdiff_t len, itemsize;
    int readonly, ndim;
    void *format, *shape, *strides, *suboffsets, *internal;
} Py_buffer;
typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *, PyObject *const *, ptrdiff_t);
    int flags;
    const char *doc;
} PyMethodDef;
enum { PyBUF_SIMPLE = 0, METH_FASTCALL = 0x80 };

int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
void PyBuffer_Release(Py_buffer *);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);
PyObject *PyBool_FromLong(long);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *, PyObject *);

/* run(trials, *outputs, workspace). The caller checks types and sizes. A buffer that is not
 * contiguous raises ValueError. */
static PyObject *run(PyObject *self, PyObject *const *arguments, ptrdiff_t count)
{
    enum { COUNT = {{ ports | length + 1 }} };
    Py_buffer views[COUNT];
    int taken = 0;
    (void)self, (void)count;
    while (taken < COUNT && PyObject_GetBuffer(arguments[taken], &views[taken], PyBUF_SIMPLE) == 0) ++taken;
    const int ready = taken == COUNT;
    if (ready) {
        void *thread = PyEval_SaveThread();
        {{ prefix }}_run({% for port in ports %}views[{{ loop.index0 }}].buf, {% endfor %}(size_t)views[0].len / (4 * {{ ports[0].size }}), views[COUNT - 1].buf);
        PyEval_RestoreThread(thread);
    }
    while (taken) PyBuffer_Release(&views[--taken]);
    return ready ? PyBool_FromLong(1) : NULL;
}

PyObject *make_function(void)
{
    static PyMethodDef definition = {"run", run, METH_FASTCALL, NULL};
    return PyCFunction_NewEx(&definition, NULL, NULL);
}

size_t workspace_bytes(void) { return sizeof({{ prefix }}_workspace); }
