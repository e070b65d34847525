import numpy as np
import pytest

import counterlens as cl


def trace_of(name, strings):
    language = cl.language(name)
    return language.trace(language.encode(strings), where=None)


def labels(trace):
    arrays = (trace.counters, trace.states, trace.legal, trace.top, trace.distance)
    return trace.strings(), [None if array is None else array.tolist() for array in arrays]


@pytest.mark.parametrize(
    ("name", "string", "counters", "legal"),
    [
        ("dyck1", "())(", [[1, 0, -1, 0]], 2),
        ("dyck2", "([)]]", [[1, 2, 1, 0, -1]], 2),
        ("dyck-1-2", "((())", [[1, 2, 3, 2, 1]], 2),
        ("shuffle2", "]([[", [[0, 1, 1, 1], [-1, -1, 0, 1]], 0),
        ("anbn", "abbaa", [[1, 0, -1, 0, 1]], 2),
        ("anbncn", "acbb", [[1, 1, 0, -1], [0, -1, 0, 1]], 1),
        ("boolean3", "01+~>", [[0, -1, 0, 0, 2]], 1),
    ],
)
def test_an_illegal_string_keeps_its_running_balance(name, string, counters, legal):
    trace = trace_of(name, [string])
    assert trace.counters.T.tolist() == counters
    assert trace.legal.tolist() == [place < legal for place in range(len(string))]
    assert set(trace.states[legal:]) == {len(cl.language(name).state_names)}


def test_states_index_their_names():
    language, trace = cl.language("anbncn"), trace_of("anbncn", ["aabbc"])
    assert "".join(language.state_names[state] for state in trace.states) == "aabbc"


@pytest.mark.parametrize("name", ["dyck2", "shuffle2"])
def test_select_and_add_give_the_trace_of_those_strings(name):
    trace = trace_of(name, ["([])", "]", "[(", "([)]"])
    joined = trace.select([3, 0, 3]) + trace.select([]) + trace.select(np.arange(4) == 1)
    assert labels(joined) == labels(trace_of(name, ["([)]", "([])", "([)]", "]"]))


def test_traces_of_other_languages_are_refused():
    trace = trace_of("dyck2", ["()"])
    for other in ("shuffle2", "dyck3"):
        with pytest.raises(cl.InputError, match="can be joined"):
            trace + trace_of(other, ["()"])
        with pytest.raises(cl.InputError, match=f"not one of {other}"):
            cl.language(other).allowed(trace)
