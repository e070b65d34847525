"""Random walks over a machine's configurations that always end in a member of the length asked."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from counterlens.exceptions import InputError
from counterlens.languages import limits
from counterlens.languages.machine import Machine
from counterlens.languages.spec import MachineSpec


@dataclass(frozen=True, eq=False)
class Walks:
    """A node is a configuration and a number of tokens left, from which a member is in reach."""

    log_weights: Float[np.ndarray, " length"]  # untilted, the log of the number of members
    roots: Int[np.ndarray, " length"]
    thresholds: Float[np.ndarray, "symbol node"]  # cumulative probabilities
    successors: Int[np.ndarray, "node symbol"]

    def draw(
        self, lengths: Int[np.ndarray, " string"], rng: np.random.Generator
    ) -> Int[np.ndarray, " row"]:
        longest_first = np.argsort(-lengths.astype(np.int16), kind="stable")
        running = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
        rows = (np.cumsum(lengths) - lengths)[longest_first]
        nodes = self.roots[lengths[longest_first]]
        symbols = np.empty(lengths.sum(), dtype=np.int16)
        for position, count in enumerate(running):
            nodes, chance = nodes[:count], rng.random(count, dtype=np.float32)
            chosen = np.zeros(count, dtype=np.int16)
            for threshold in self.thresholds[:-1]:
                chosen += chance >= threshold.take(nodes)
            symbols[rows[:count] + position] = chosen
            nodes = self.successors.take(nodes * len(self.thresholds) + chosen)
        return symbols


@dataclass(frozen=True, eq=False)
class _Graph:
    """Configurations in the order first reached. Edge -1 leads to no member."""

    edges: Int[np.ndarray, "configuration symbol"]
    accepting: Bool[np.ndarray, " configuration"]
    depths: Int[np.ndarray, " configuration"]
    reached_within: list[int]  # how many configurations that many tokens reach


def walks(
    spec: MachineSpec, max_len: int, tilt: float = 0.0, max_depth: int | None = None
) -> Walks:
    """Members weigh exp(tilt × their depths summed over positions): all alike at tilt 0.

    Members in which a counter passes `max_depth` are left out.
    """
    return _weigh(spec.model_dump_json(), max_len, tilt, max_depth)


@lru_cache(maxsize=4)
def _weigh(spec_json: str, max_len: int, tilt: float, max_depth: int | None) -> Walks:
    graph = _explore(spec_json, max_len, max_depth)
    size = len(graph.edges)
    # One spare entry at the end answers for edge -1.
    log_weight = np.append(np.where(graph.accepting, 0.0, -np.inf), -np.inf)
    bonus = np.append(tilt * graph.depths, 0.0)
    node_of = np.zeros(size + 1, dtype=np.int64)
    log_weights, roots, thresholds, successors = [log_weight[0]], [0], [], []
    nodes = 0
    for left in range(1, max_len + 1):
        edges = graph.edges[: graph.reached_within[max_len - left]]
        alive = np.flatnonzero(np.isfinite(log_weight)[edges].any(axis=1))
        edges = edges[alive]
        options = log_weight[edges] + bonus[edges]
        peak = options.max(axis=1, keepdims=True)
        cumulative = np.exp(options - peak).cumsum(axis=1)
        thresholds.append((cumulative / cumulative[:, -1:]).astype(np.float32))
        successors.append(node_of[edges])
        log_weight = np.full(size + 1, -np.inf)
        log_weight[alive] = np.log(cumulative[:, -1]) + peak[:, 0]
        node_of[alive] = nodes + np.arange(len(alive))
        nodes += len(alive)
        if nodes * edges.shape[1] > 100 * limits.MAX_CONFIGURATIONS:
            raise _too_large(MachineSpec.model_validate_json(spec_json), max_len)
        log_weights.append(log_weight[0])
        roots.append(node_of[0])
    return Walks(
        np.array(log_weights),
        np.array(roots),
        np.ascontiguousarray(np.concatenate(thresholds).T),
        np.concatenate(successors),
    )


@lru_cache(maxsize=4)
def _explore(spec_json: str, max_len: int, max_depth: int | None) -> _Graph:
    spec = MachineSpec.model_validate_json(spec_json)
    machine = Machine(spec)
    draining, fastest = _draining_counters(spec)
    frontier = np.zeros((1, 1 + machine.n_counters), dtype=np.int32)  # state, then counters
    number = {frontier.tobytes(): 0}
    found, edges, reached_within = [frontier], [], [1]
    for left in reversed(range(max_len)):
        before = np.repeat(frontier, machine.n_symbols, axis=0)
        symbols = np.tile(np.arange(machine.n_symbols), len(frontier))
        states, counters = machine.step(before[:, 0].astype(np.int64), before[:, 1:], symbols)
        in_time = np.abs(counters[:, draining]).sum(axis=1) <= left * fastest
        in_bound = max_depth is None or counters.max(axis=1, initial=0) <= max_depth
        useful = np.flatnonzero((states != machine.dead) & in_time & in_bound)
        after = np.column_stack([states, counters]).astype(np.int32)[useful]
        keys = after.view(f"V{4 * after.shape[1]}").ravel().tolist()
        targets = np.array([number.setdefault(key, len(number)) for key in keys], dtype=np.int32)
        if len(number) > limits.MAX_CONFIGURATIONS:
            raise _too_large(spec, max_len)
        step_edges = np.full(len(states), -1, dtype=np.int32)
        step_edges[useful] = targets
        edges.append(step_edges.reshape(-1, machine.n_symbols))
        distinct, first = np.unique(targets, return_index=True)
        frontier = after[first[distinct >= reached_within[-1]]]
        found.append(frontier)
        reached_within.append(len(number))
    edges.append(np.full((len(frontier), machine.n_symbols), -1, dtype=np.int32))
    every = np.concatenate(found)
    accepting = machine.accepting(every[:, 0], every[:, 1:])
    return _Graph(np.concatenate(edges), accepting, np.abs(every[:, 1:]).sum(1), reached_within)


def _draining_counters(spec: MachineSpec) -> tuple[list[int], int]:
    """The counters that must step back to zero, and the most that one token moves their sum."""
    reset = {name for rule in spec.rule for name in rule.reset}
    names = [
        name
        for name in spec.counters
        if name not in reset and all(name in case.zero for case in spec.accept)
    ]
    fastest = max(sum(abs(rule.add.get(name, 0)) for name in names) for rule in spec.rule)
    return [spec.counters.index(name) for name in names], fastest


def _too_large(spec: MachineSpec, max_len: int) -> InputError:
    return InputError(
        f"{spec.name} is too large to sample up to length {max_len}: its {len(spec.counters)} "
        f"linked counters pass the limit of {limits.MAX_CONFIGURATIONS:,} configurations, or of "
        "100 times as many moves; lower max_len, or give your own strings"
    )
