"""The retransmission timeout as a function of size (RETCP-14; appendix A of the publication)."""

from typing import Any


class Estimator:
    """Fits round trips to a line: a smoothed point on it, its slope, and their deviations."""

    def __init__(self, wire: Any) -> None:
        self._wire = wire
        self._size = 0.0  # until the first measurement
        self._rtt = self._rtt_deviation = self._slope = self._slope_deviation = 0.0

    def timeout(self, size: int) -> float:
        wire = self._wire
        if not self._size:
            return float(wire.INITIAL_RTO_SECONDS)
        margin = max(wire.CLOCK_GRANULARITY_SECONDS, wire.RTO_K * self._rtt_deviation)
        usual = self._bounded(self._rtt + margin)
        distance = size - self._size
        scaled = usual + distance * self._slope + abs(distance) * self._slope_deviation
        return self._bounded(min(scaled, usual) if distance < 0 else scaled)

    def measure(self, size: int, seconds: float) -> None:
        if not self._size:
            self._size, self._rtt, self._rtt_deviation = size, seconds, seconds / 2
            self._slope = seconds / size
            self._slope_deviation = self._slope / 2
            return
        alpha, beta = self._wire.RTO_ALPHA, self._wire.RTO_BETA
        if distance := size - self._size:
            steepest = self._rtt / self._size + self._slope_deviation
            slope = max(0, min((seconds - self._rtt) / distance, steepest))
            self._slope_deviation += beta * (abs(self._slope - slope) - self._slope_deviation)
            self._slope += alpha * (slope - self._slope)
        at_usual_size = max(0, seconds - distance * self._slope)
        self._rtt_deviation += beta * (abs(self._rtt - at_usual_size) - self._rtt_deviation)
        self._rtt += alpha * (at_usual_size - self._rtt)
        self._size += alpha * distance
        self._rtt = max(0, self._rtt + alpha * distance * self._slope)

    def _bounded(self, seconds: float) -> float:
        return float(max(self._wire.MIN_RTO_SECONDS, min(seconds, self._wire.MAX_RTO_SECONDS)))
