"""The sampler of the runners that use torch. The C core has its own, which draws the same tokens.

A row's result depends on that row alone. Its random number comes with it, and the only sums are
torch's softmax and cumsum, which add up each row on one thread in one order.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from adapters.runner import LOGPROB_FLOOR, Draw, Token, allows


@torch.inference_mode()
def sample(logits: Tensor, draws: Sequence[Draw]) -> list[Token | None]:
    logits = logits.float()
    is_sound = logits.amax(dim=-1).isfinite()  # amax carries a NaN through
    scored = [row for row, draw in enumerate(draws) if draw.sampling.top_logprobs is not None]
    # The model's own distribution, so before bias, penalties, masks and temperature.
    logprobs = _rows(logits, scored).log_softmax(dim=-1).clamp_(min=LOGPROB_FLOOR)

    biases = _bias_tensors(draws, logits)
    for row, draw in enumerate(draws):
        if draw.given is None:
            _adjust(logits[row], draw, biases.get(id(draw.sampling.logit_bias)))
    masks = {row: draw.mask for row, draw in enumerate(draws) if draw.mask is not None}
    favourites = _pick_greedy(_rows(logits, list(masks)), ())
    for row, mask in masks.items():
        _apply_mask(logits[row], mask)
    ids = _choose(logits, draws)

    num_top = max((draw.sampling.top_logprobs or 0 for draw in draws), default=0)
    top = logprobs.topk(min(num_top, logits.shape[-1]))
    own = logprobs.gather(1, _rows(ids, scored)[:, None])[:, 0]
    # One copy to the host, and so one wait for the device. float32 holds any token id exactly.
    parts = (ids, is_sound, favourites, own, top.indices, top.values)
    flat = torch.cat([part.flatten().float() for part in parts]).cpu()
    id_list, sound_list, favourite_list, own_list, top_ids, top_values = (
        piece.view(part.shape).tolist()
        for piece, part in zip(flat.split([part.numel() for part in parts]), parts, strict=True)
    )

    tokens = [Token(int(token_id)) for token_id in id_list]
    for row, logprob, others, values in zip(scored, own_list, top_ids, top_values, strict=True):
        ranked = sorted(zip(map(int, others), values, strict=True), key=lambda t: (-t[1], t[0]))
        tokens[row] = Token(tokens[row].id, logprob, ranked[: draws[row].sampling.top_logprobs])
    for (row, mask), favourite in zip(masks.items(), favourite_list, strict=True):
        if not allows(mask, int(favourite)):
            tokens[row] = replace(tokens[row], is_overruled=True)
    return [token if sound else None for token, sound in zip(tokens, sound_list, strict=True)]


def _bias_tensors(draws: Sequence[Draw], beside: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
    """Tokens and shifts, by the `id` of each bias. One may be long, and many rows may share it."""
    biases = {id(draw.sampling.logit_bias): draw.sampling.logit_bias for draw in draws}
    return {
        key: (_tensor(list(bias), beside, torch.long), _tensor(list(bias.values()), beside))
        for key, bias in biases.items()
        if bias
    }


def _adjust(row: Tensor, draw: Draw, bias: tuple[Tensor, Tensor] | None) -> None:
    """Apply penalties and bias to one row, in place."""
    sampling = draw.sampling
    if sampling.repetition_penalty != 1:
        seen = _tensor(list({*draw.prompt, *draw.output}), row, torch.long)
        values, penalty = row[seen], sampling.repetition_penalty
        row[seen] = torch.where(values > 0, values / penalty, values * penalty)

    shifts: dict[int, float] = {}  # of penalised tokens, with their bias, so that one sum is made
    if sampling.presence_penalty or sampling.frequency_penalty:
        for token, count in Counter(draw.output).items():
            penalty = count * sampling.frequency_penalty + sampling.presence_penalty
            shifts[token] = sampling.logit_bias.get(token, 0.0) - penalty
    if shifts:
        penalised = _tensor(list(shifts), row, torch.long)
        shifted = row[penalised] + _tensor(list(shifts.values()), row)
    if bias:
        row[bias[0]] += bias[1]
    if shifts:
        row[penalised] = shifted


def _apply_mask(row: Tensor, mask: bytes) -> None:
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=len(row), bitorder="little")
    row.masked_fill_(torch.from_numpy(bits == 0).to(row.device, non_blocking=True), -math.inf)


def _choose(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    ids = _tensor([draw.given or 0 for draw in draws], logits, torch.long)
    greedy: list[int] = []
    plain: list[int] = []
    filtered: list[int] = []
    for row, draw in enumerate(draws):
        sampling = draw.sampling
        if draw.given is not None:
            continue
        if sampling.is_greedy:
            greedy.append(row)
        elif sampling.top_p < 1 or sampling.top_k > 0 or sampling.min_p > 0:
            filtered.append(row)
        else:
            plain.append(row)

    for rows, pick in ((greedy, _pick_greedy), (plain, _pick_plain), (filtered, _pick_filtered)):
        if rows:
            picked = pick(_rows(logits, rows), [draws[row] for row in rows])
            ids[_tensor(rows, ids, torch.long)] = picked
    return ids


def _pick_greedy(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    if logits.is_cpu:  # numpy's argmax is vectorised, and ten times as fast as torch's
        return torch.from_numpy(logits.numpy().argmax(axis=-1))
    return logits.argmax(dim=-1)


def _pick_plain(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    ids = torch.arange(logits.shape[-1], device=logits.device)
    return _race(_probabilities(logits, draws), ids, draws)


def _pick_filtered(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """top_k, then top_p within what is left, then min_p, as transformers orders them."""
    probs, width = _probabilities(logits, draws), logits.shape[-1]
    limits = [min(d.sampling.top_k, width) if d.sampling.top_k > 0 else width for d in draws]
    top_k = _tensor(limits, probs, torch.long)[:, None]
    top_p = _tensor([draw.sampling.top_p for draw in draws], probs)[:, None]
    min_p = _tensor([draw.sampling.min_p for draw in draws], probs)[:, None]

    # A shortlist's length would be a question to the device, so a GPU sorts whole rows.
    best, ids = (
        _shortlists(probs, draws) if probs.is_cpu else probs.sort(descending=True, stable=True)
    )
    keep = torch.arange(best.shape[-1], device=probs.device) < top_k
    running = (best * keep).cumsum(dim=-1)
    mass = torch.where(top_k < width, running[:, -1:], 1.0)
    keep &= (running - best < top_p * mass) | (top_p == 1)
    keep &= best >= min_p * best[:, :1]
    keep[:, 0] = True
    return ids.gather(1, _race(best * keep, ids, draws)[:, None])[:, 0]


def _shortlists(probs: Tensor, draws: Sequence[Draw]) -> tuple[Tensor, Tensor]:
    """Each row's tokens that might pass its filters, likeliest first, padded with zeros."""
    rows, lists = probs.numpy(), []
    for row, draw in zip(rows, draws, strict=True):
        sampling, peak = draw.sampling, row.max()
        if 0 < sampling.top_k < len(row):
            floor = np.partition(row, -sampling.top_k)[-sampling.top_k]
        else:  # all the tokens below the first of these weigh less than top_p leaves out
            floor = min(peak, max((1 - sampling.top_p) / len(row), sampling.min_p * peak / 2))
        listed = np.flatnonzero(row >= floor)
        lists.append(listed[np.argsort(-row[listed], kind="stable")])
    shape = len(rows), max(1, *map(len, lists))  # a row of NaN lists nothing
    best, ids = np.zeros(shape, np.float32), np.zeros(shape, np.int64)
    for index, listed in enumerate(lists):
        best[index, : len(listed)], ids[index, : len(listed)] = rows[index, listed], listed
    return torch.from_numpy(best), torch.from_numpy(ids)


def _probabilities(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    temperatures = _tensor([draw.sampling.temperature for draw in draws], logits)
    return logits.div_(temperatures[:, None]).softmax(dim=-1)


def _race(weights: Tensor, ids: Tensor, draws: Sequence[Draw]) -> Tensor:
    """The index of each row's winner. `race.c`, in the C core, explains it."""
    word = 2**32 - 1
    keys = _tensor([draw.key for draw in draws], weights, torch.long)[:, None]
    hashes = (ids * 0x61C88647 & word) ^ keys
    hashes = (hashes ^ hashes >> 16) * 0x21F0AAAD & word
    hashes = (hashes ^ hashes >> 15) * 0x735A2D97 & word
    hashes ^= hashes >> 15
    uniforms = (hashes >> 1 | 1).float() * (2**-31 - 2**-55)
    return _pick_greedy(weights / -torch.log1p(-uniforms), draws)


def _rows(tensor: Tensor, rows: list[int]) -> Tensor:
    return tensor if len(rows) == len(tensor) else tensor[_tensor(rows, tensor, torch.long)]


def _tensor(values: Sequence[float], beside: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(beside.device, non_blocking=True)
