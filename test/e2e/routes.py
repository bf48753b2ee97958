"""The dense accuracy rule for a mixture of one layer whose activations are rounded to 8 bits.

An oracle that rounds them too flips as many routes as the kernels do, but other ones, so which of
the two flips more is chance. With one layer, a route changes only its own row. So the oracle takes
each row's route from among those that nearly tie, and then no row is excused.
"""

from itertools import combinations
from unittest import mock

import numpy as np
import torch

from tools.common.accuracy import DECODED
from tools.common.models import Reference, logits_of, random_ids, relative_error

# A route is sought among the experts that are chosen and this many more.
RUNNERS_UP = 3


def with_routes(routes):
    return mock.patch("torch.topk", lambda scores, *_, **__: (scores.gather(-1, routes), routes))


def routing_of(run):
    """The log of the router's scores in each forward pass of `run`, and the number of choices."""
    with mock.patch("torch.topk", wraps=torch.topk) as topk:
        run()
    return [call.args[0].double().log() for call in topk.call_args_list], topk.call_args.args[1]


def likeliest_routes(found, folder, ids, reference):
    (scores,), choices = routing_of(lambda: logits_of(folder, ids))
    passes, _ = routing_of(lambda: reference(folder, ids))
    # Each of two scores may be off by 1.5 times the oracle's own worst error in that row.
    margins = 3 * torch.stack([(one - scores).abs().amax(-1) for one in passes]).amax(0)
    ranked = scores.argsort(-1, descending=True)
    candidates, errors = [], []
    for ranks in combinations(range(choices + RUNNERS_UP), choices):
        routes = ranked[:, ranks]
        lead = scores.scatter(-1, routes, -torch.inf).amax(-1) - scores.gather(-1, routes).amin(-1)
        with with_routes(routes):
            error = relative_error(found, logits_of(folder, ids), axis=1)
        candidates.append(routes)
        errors.append(np.where(lead <= margins, error, np.inf))
    return torch.stack(candidates)[np.argmin(errors, axis=0), np.arange(len(ids))]


def check_every_row(artifact, folder, length, reference):
    prompt = random_ids(length)
    ids = prompt + random_ids(DECODED, max(prompt) + 1)
    found = artifact.score(ids, length)
    with with_routes(likeliest_routes(found, folder, ids, reference)):
        routed = reference(folder, ids)
    Reference(routed.exact, routed.rough).check_logits(found, length)
    new_ids = artifact.greedy(prompt, DECODED)
    assert len(new_ids) == DECODED
    reference(folder, prompt + new_ids).check_greedy(new_ids)
