"""Attention over the block pool, for one flat row of tokens from many sequences.

The model's own modules do everything else, and call `attend` once a layer.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from adapters.pictures import Picture
from adapters.runner import BLOCK_SIZE, Span, Step
from adapters.runners.slots import SlotRules

NAME = "inhouse_packed"
MAX_GROUP_KEYS = 2**17  # bounds the copy of the pool that one product works on
MAX_SCORES = 2**20  # held at once, where torch's fused attention cannot be used
MIN_STRETCH = 64  # keys; with fewer, the running sums would cost more than the products


class TensorPool:
    """Keys and values by layer, each (slots, heads, width). Layers may differ in shape."""

    def __init__(self, num_blocks: int) -> None:
        self.num_slots = num_blocks * BLOCK_SIZE
        self.layers: list[tuple[Tensor, Tensor]] = []

    def add_layer(self, keys: Tensor, values: Tensor) -> None:
        """Make room for a layer whose entries look like these."""
        self.layers.append(
            (
                keys.new_empty(self.num_slots, *keys.shape[1:]),
                values.new_empty(self.num_slots, *values.shape[1:]),
            )
        )


@dataclass
class Group:
    """Spans of like size, attended to in one product. Short ones repeat their last position."""

    query_rows: Tensor  # (spans, queries): where in the flat row
    key_slots: Tensor  # (spans, keys): where in the pool
    allowed: Tensor  # (spans, queries, keys)
    _biases: dict[int, Tensor] = field(default_factory=dict)

    def bias(self, heads_per_key: int, dtype: torch.dtype) -> Tensor:
        """(spans, 1, heads_per_key * queries, keys), to add to the scores."""
        if heads_per_key not in self._biases:
            bias = torch.where(self.allowed, 0.0, -torch.inf).to(dtype)
            self._biases[heads_per_key] = bias.repeat(1, heads_per_key, 1)[:, None]
        return self._biases[heads_per_key]


class Batch:
    """One step's indices, worked out once and used by every layer."""

    def __init__(
        self, step: Step, pool: TensorPool, device: torch.device, rules: SlotRules | None = None
    ) -> None:
        self.step, self.pool, self.device = step, pool, device
        self._rules = rules or SlotRules()
        self.windows: list[int | None] = []  # of each layer so far
        self.slots = self.tensor(
            [
                span.blocks[position // BLOCK_SIZE] * BLOCK_SIZE + position % BLOCK_SIZE
                for span in step
                for position in range(span.start, span.end)
            ]
        )
        self._plans: dict[int | None, tuple[list[Group], Tensor]] = {}

    def tensor(self, values: list[Any]) -> Tensor:
        # On MPS, a copy that is not waited for may read its source after that is freed.
        is_cuda = self.device.type == "cuda"
        return torch.tensor(values, dtype=torch.long).to(self.device, non_blocking=is_cuda)

    def plan(self, window: int | None) -> tuple[list[Group], Tensor]:
        """The groups, and where each token lies in their results laid end to end."""
        if window not in self._plans:
            self._plans[window] = self._plan(window)
        return self._plans[window]

    def _plan(self, window: int | None) -> tuple[list[Group], Tensor]:
        # Sizes within a group differ by less than a factor of two, so little is repeated, and
        # the number of groups grows with the logarithm of the sizes, not with the crowd.
        buckets: dict[tuple[int, int], list[tuple[int, Span]]] = defaultdict(list)
        num_rows = 0
        for span in self.step:
            num_keys = span.end - self._first_key(span, window)
            sizes = (len(span.tokens) - 1).bit_length(), max(7, (num_keys - 1).bit_length())
            buckets[sizes].append((num_rows, span))
            num_rows += len(span.tokens)

        groups, places, offset = [], [0] * num_rows, 0
        for (_, key_bits), bucket in buckets.items():
            size = max(1, MAX_GROUP_KEYS >> key_bits)
            for members in (bucket[i : i + size] for i in range(0, len(bucket), size)):
                groups.append(self._group(members, window))
                for row, span in members:
                    places[row : row + len(span.tokens)] = range(offset, offset + len(span.tokens))
                    offset += groups[-1].query_rows.shape[1]
        return groups, self.tensor(places)

    def _group(self, members: list[tuple[int, Span]], window: int | None) -> Group:
        spans = [span for _, span in members]
        bounds = [[row, s.start, s.end - 1, self._first_key(s, window)] for row, s in members]
        row, start, last, first_key = self.tensor(bounds).T[:, :, None]
        num_queries = max(len(span.tokens) for span in spans)
        num_keys = max(span.end - self._first_key(span, window) for span in spans)
        num_blocks = max(len(span.blocks) for span in spans)
        table = self.tensor([s.blocks + [0] * (num_blocks - len(s.blocks)) for s in spans])

        queries = (start + torch.arange(num_queries, device=self.device)).minimum(last)
        keys = first_key + torch.arange(num_keys, device=self.device)
        allowed = keys[:, None, :] <= queries[:, :, None]
        if window is not None:
            allowed &= keys[:, None, :] > queries[:, :, None] - window
        for index, span in enumerate(spans):
            for picture in self._mutual_pictures(span, window):
                own_queries, own_keys = queries[index, :, None], keys[index, None, :]
                both = _is_within(own_queries, picture) & _is_within(own_keys, picture)
                if window is not None and not self._rules.outreaches_window:
                    both &= own_keys > own_queries - window
                allowed[index] |= both
        # Never read a slot that was not written: a masked NaN would still spoil the sum.
        keys = keys.minimum(last)
        slots = table.gather(1, keys // BLOCK_SIZE) * BLOCK_SIZE + keys % BLOCK_SIZE
        return Group(row + queries - start, slots, allowed)

    def _first_key(self, span: Span, window: int | None) -> int:
        if window is None:
            return 0
        starts = (picture.start for picture in self._mutual_pictures(span, window))
        return min([max(0, span.start - window + 1), *starts])

    def _mutual_pictures(self, span: Span, window: int | None) -> list[Picture]:
        """Those in the span whose slots see each other both ways, in a layer with that window."""
        if not (self._rules.mutual_in_full if window is None else self._rules.mutual_in_sliding):
            return []
        return [each for each in span.pictures if each.start < span.end and span.start < each.end]


def _is_within(positions: Tensor, picture: Picture) -> Tensor:
    return (picture.start <= positions) & (positions < picture.end)


def attend(
    module: torch.nn.Module,
    query: Tensor,  # (1, heads, tokens, width)
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_batch: Batch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,  # attention sinks, one a head
    **_: Any,
) -> tuple[Tensor, None]:
    batch, layer = packed_batch, len(packed_batch.windows)
    batch.windows.append(sliding_window)
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    if layer == len(batch.pool.layers):
        batch.pool.add_layer(key, value)
    keys, values = batch.pool.layers[layer]
    keys.index_copy_(0, batch.slots, key)
    values.index_copy_(0, batch.slots, value)

    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    groups, places = batch.plan(sliding_window)
    results = [_attend_group(g, query, keys, values, scale, softcap, s_aux) for g in groups]
    return torch.cat(results).index_select(0, places)[None], None


def _attend_group(
    group: Group,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Returns (spans * queries, heads, width)."""
    num_spans, num_queries = group.query_rows.shape
    num_heads, num_key_heads = query.shape[1], keys.shape[1]
    # The query heads that share a key head go in as so many more queries of that head.
    q = _gather(query, group.query_rows).reshape(num_spans, num_key_heads, -1, query.shape[-1])
    k, v = _gather(keys, group.key_slots), _gather(values, group.key_slots)

    if softcap is None and sinks is None:
        bias = group.bias(num_heads // num_key_heads, q.dtype)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=scale)
    else:
        mixed = _attend_by_stretches(q, k, v, group.allowed, scale, softcap, sinks)
    return mixed.reshape(num_spans, num_heads, num_queries, -1).transpose(1, 2).flatten(0, 1)


def _attend_by_stretches(
    q: Tensor,  # (spans, key heads, heads a key * queries, width)
    k: Tensor,
    v: Tensor,
    allowed: Tensor,  # (spans, queries, keys)
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """A softmax over a stretch of keys at a time. Its sums are kept relative to the top score."""
    rows, num_queries = q.shape[:-1], allowed.shape[1]
    mixed = q.new_zeros((*rows, v.shape[-1]), dtype=torch.float32)
    if sinks is None:  # finite, since a query may be allowed none of a stretch
        top, total = (
            mixed.new_full((*rows, 1), torch.finfo(torch.float32).min),
            mixed.new_zeros((*rows, 1)),
        )
    else:  # a sink is a score with no value: it takes its share of the softmax, and adds nothing
        top = sinks.float().repeat_interleave(num_queries).view(1, *rows[1:], 1)
        total = mixed.new_ones((*rows, 1))

    length = max(MIN_STRETCH, MAX_SCORES // rows.numel())
    for stretch in (slice(start, start + length) for start in range(0, k.shape[2], length)):
        scores = (q @ k[:, :, stretch].mT).float().mul_(scale)
        if softcap is not None:
            scores.div_(softcap).tanh_().mul_(softcap)
        by_query = scores.unflatten(2, (-1, num_queries))
        by_query.masked_fill_(~allowed[:, None, None, :, stretch], -torch.inf)
        new_top = scores.amax(dim=-1, keepdim=True).maximum(top)
        shrink, weights = (top - new_top).exp(), scores.sub_(new_top).exp_()
        total = total * shrink + weights.sum(dim=-1, keepdim=True)
        mixed.mul_(shrink).add_(weights.to(v.dtype) @ v[:, :, stretch])
        top = new_top
    return mixed.div_(total).to(v.dtype)


def _gather(source: Tensor, index: Tensor) -> Tensor:
    """(any, heads, width) at (spans, n) gives (spans, heads, n, width)."""
    return (
        source.index_select(0, index.flatten())
        .view(*index.shape, *source.shape[1:])
        .transpose(1, 2)
    )


# Where layers are compiled, this stays plain Python between their two halves.
AttentionInterface.register(NAME, torch.compiler.disable(attend))
