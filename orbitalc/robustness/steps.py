"""The half of an attack step that knows no model: where to go from a point and its gradient.

Each rule is a graph on flat trials, which reads what `probe_graph` gave and the state that it wrote
a step earlier. All of them keep `found`, the point in the ball with the `lowest` margin so far.
There is no box: EEG is signed and unbounded.

With `enough` at 0, a run is `done` once that margin is negative, or is out of reach: it would stay
positive even if it fell at its recent `pace`, up or down, for all the steps `left`.
"""

from __future__ import annotations

from functools import cache

from orbitalc.graph import Graph
from orbitalc.ops.term import Operand, Term, graph_of
from orbitalc.routine import DONE

_ROUNDING, _PACE_MEMORY = 2.0**-24, 0.7
_MOMENTUM, _FEWEST_RISES = 0.25, 0.75
_OVERSHOOT, _LARGEST_PULL, _RETREAT = 1.05, 0.1, 0.9


class _State:
    """Gives each name as an input: a trial's worth of floats, or one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._inputs: dict[str, Term] = {}
        self.origin, self.point, self.gradient = self.arrays("origin", "point", "gradient")

    def arrays(self, *names: str) -> list[Term]:
        return [self._inputs.setdefault(name, Term.given(name, self._size)) for name in names]

    def numbers(self, *names: str) -> list[Term]:
        return [self._inputs.setdefault(name, Term.given(name, 1)) for name in names]

    def projected(self, point: Term) -> Term:
        """The radius is eps less what rounding the result to float32 could add."""
        (eps,) = self.numbers("eps")
        radius = (eps * (1 - 8 * _ROUNDING) - abs(self.origin) * (1.01 * _ROUNDING)).at_least(0.0)
        return self.origin + (point - self.origin).at_least(-radius).at_most(radius)

    def record(self, room: Term | None = None) -> dict[str, Term]:
        """The point does not count if its `room` inside the ball is negative."""
        (found,), (lowest, margin) = self.arrays("found"), self.numbers("lowest", "margin")
        enough, left, pace, last_margin = self.numbers("enough", "left", "pace", "last_margin")
        counted = room.if_negative(lowest, margin) if room else margin
        # The minimum turns a NaN, whose sign may be anything, into no gain.
        gain = (counted - lowest).at_most(abs(lowest))
        found, lowest = gain.if_negative(self.point, found), gain.if_negative(margin, lowest)
        pace = abs(margin - last_margin).at_most(abs(margin)).at_least(pace * _PACE_MEMORY)
        left = left - 1.0
        state = {
            "found": found,
            "lowest": lowest,
            "left": left,
            "pace": pace,
            "last_margin": margin,
        }
        return {**state, DONE: enough + (-lowest).at_least(lowest - pace * left)}


def _if_less(a: Term, b: Term, yes: Operand, no: Operand) -> Term:
    return (a - b).if_negative(yes, no)


def _along_sign(gradient: Term, length: Term) -> Term:
    return gradient.if_negative(-length, length)


@cache
def start_graph(size: int) -> Graph:
    """Starts at `origin + offset`."""
    state = _State(size)
    return graph_of(point=state.projected(state.origin + state.arrays("offset")[0]))


@cache
def pgd_graph(size: int, recording: bool = True) -> Graph:
    """Madry et al., 2018. Each `step` is `decay` times the one before."""
    state = _State(size)
    step, decay = state.numbers("step", "decay")
    point = state.projected(state.point + _along_sign(state.gradient, step))
    return graph_of(point=point, step=step * decay, **(state.record() if recording else {}))


@cache
def apgd_graph(size: int) -> Graph:
    """Croce and Hein, 2020: momentum, and checks that halve the step and go back to the peak.

    A check falls after `period` steps. Each period is `shortening` less, down to `shortest`.
    """
    state = _State(size)
    previous, peak_point, peak_gradient = state.arrays("previous", "peak_point", "peak_gradient")
    loss, last_loss, peak = state.numbers("loss", "last_loss", "peak")
    step, momentum, rises, waited = state.numbers("step", "momentum", "rises", "waited")
    period, shortening, shortest = state.numbers("period", "shortening", "shortest")
    (peak_to_beat,) = state.numbers("peak_to_beat")

    peak_point = _if_less(peak, loss, state.point, peak_point)
    peak_gradient = _if_less(peak, loss, state.gradient, peak_gradient)
    peak, waited = peak.at_least(loss), waited + 1.0
    rises = rises + _if_less(last_loss, loss, 1.0, 0.0) * momentum / _MOMENTUM
    progressing = _if_less(
        period * _FEWEST_RISES, rises, _if_less(peak_to_beat, peak, 1.0, 0.0), 0.0
    )
    # Negative at a check that finds no progress.
    halving = _if_less(waited, period, 1.0, progressing - 0.5)

    step = halving.if_negative(step * 0.5, step)
    point = halving.if_negative(peak_point, state.point)
    goal = state.projected(
        point + _along_sign(halving.if_negative(peak_gradient, state.gradient), step)
    )
    move = (goal - point) * (1.0 - momentum) + (point - previous) * momentum
    return graph_of(
        point=state.projected(point + move),
        previous=point,
        peak_point=peak_point,
        peak_gradient=peak_gradient,
        last_loss=loss,
        peak=peak,
        step=step,
        momentum=momentum.at_least(_MOMENTUM),
        rises=_if_less(waited, period, rises, 0.0),
        waited=_if_less(waited, period, waited, 0.0),
        period=_if_less(waited, period, period, (period - shortening).at_least(shortest)),
        peak_to_beat=_if_less(waited, period, peak_to_beat, halving.if_negative(-1e30, peak)),
        **state.record(),
    )


@cache
def fab_graph(size: int) -> Graph:
    """Croce and Hein, 2020, against one rival: steps onto the linearized decision boundary.

    Its points may leave the ball, and count only inside it. From a misclassified one it retreats
    towards the origin and then into the ball, since no other distance is asked for. The first
    retreat from outside goes straight onto the ball, which is exact for a linear model.
    """
    state = _State(size)
    margin, loss, retreated, eps = state.numbers("margin", "loss", "retreated", "eps")
    (shrink,), offset = state.numbers("shrink"), state.point - state.origin
    steepness = abs(state.gradient).reduced("Sum").at_least(1e-30)
    from_here = -loss / steepness
    from_origin = ((state.gradient * offset).reduced("Sum") - loss) / steepness
    pull = (abs(from_here) / (abs(from_here) + abs(from_origin) + 1e-30)).at_most(_LARGEST_PULL)
    length = (from_here * (1.0 - pull) + from_origin * pull) * _OVERSHOOT

    retreating = margin.if_negative(retreated, 1.0)  # negative if it is to retreat now
    room = eps * (1 - 4 * _ROUNDING) - abs(offset).reduced("Max")
    kept = retreating.if_negative(room.if_negative(shrink, _RETREAT), 1.0 - pull)
    move = _along_sign(state.gradient, retreating.if_negative(0.0, length))
    point = state.origin + (offset * kept + move)
    return graph_of(
        point=retreating.if_negative(state.projected(point), point),
        retreated=retreating.if_negative(1.0, -1.0),
        shrink=retreating.if_negative(_RETREAT, shrink),
        **state.record(room),
    )
