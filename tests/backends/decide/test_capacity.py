"""`concurrency: auto` against a simulated server with some workers and a queue."""

import heapq
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from inferbus.backends.decide.throttle import AutoThrottle


class Simulation:
    def __init__(self, seed, call_seconds):
        self.throttle, self.now, self._dice, self._seconds = AutoThrottle(), 0.0, Random(seed), call_seconds
        self._running = []

    def run(self, calls, workers, room):
        """Gives the share of capacity that was used, the share of calls refused, and the highest limit."""
        free_at, began, refused, highest, throttle = [self.now] * workers, self.now, 0, 0, self.throttle
        for _ in range(calls):
            while throttle.has_room(self.now):
                throttle.started(self.now)
                if len(self._running) >= room:
                    refused += 1
                    throttle.overloaded(self.now + 1e-9, self.now)
                    throttle.in_flight -= 1
                    break
                ends = max(free_at[0], self.now) + self._seconds * self._dice.uniform(0.8, 1.2)
                heapq.heapreplace(free_at, ends)
                heapq.heappush(self._running, (ends, self.now))
            self.now, started = heapq.heappop(self._running)
            throttle.succeeded(started, self.now, 1)
            throttle.in_flight -= 1
            highest = max(highest, throttle.limit)
        return calls * self._seconds / workers / (self.now - began), refused / calls, highest


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.02, 0.2, 5]), st.lists(st.integers(1, 64), min_size=2, max_size=2))
def test_it_finds_the_capacity_and_follows_it(seed, call_seconds, capacities):
    simulation = Simulation(seed, call_seconds)
    for workers in capacities:
        simulation.run(2000 + 150 * workers, workers, room=10**6)
        used, _, highest = simulation.run(2000 + 100 * workers, workers, room=10**6)
        assert used > 0.9
        assert highest <= 3 * workers + 6


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 64), st.sampled_from([1, 1.5, 2]))
def test_it_is_seldom_refused_by_a_server_with_a_short_queue(seed, workers, room):
    simulation = Simulation(seed, 0.1)
    simulation.run(50 * workers, workers, workers * room)
    used, refused, _ = simulation.run(2000 + 100 * workers, workers, workers * room)
    assert used > (0.85 if room == 1 else 0.9)
    assert refused < 0.01


def test_a_limit_that_is_not_in_use_does_not_grow():
    throttle = AutoThrottle()
    for second in range(1000):
        throttle.started(second)
        throttle.succeeded(second, second + 0.5, 1)
        throttle.in_flight -= 1
    assert throttle.limit == 4
