"""Kinds of chart whose tensor backend goes wrong. The worker process imports them from here."""

import os
import signal
import time

import pcfg_torch as pt
from pcfg_torch.chart.self_check.workloads import spans


def _with_fault(size, fault):
    def chart(scores, lengths, backend):
        return pt.SpanChart(fault(scores) if backend == "tensor" else scores, lengths, backend=backend)

    return spans(size)._replace(chart=chart)


def crashing(size):
    return _with_fault(size, lambda _: os.kill(os.getpid(), signal.SIGKILL))


def hanging(size):
    return _with_fault(size, lambda _: time.sleep(600))


def raising(size):
    return _with_fault(size, lambda _: 1 / 0)


def wrong_gradient(size):
    return _with_fault(size, lambda scores: 2 * scores - scores.detach())


def not_a_number(size):
    return _with_fault(size, lambda scores: scores + 0 * (scores - scores.detach()).abs().sqrt())
