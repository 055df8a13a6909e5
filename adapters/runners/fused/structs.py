"""The core's structs. `CModel` mirrors `Model` in `core/core.h`, and so on."""

from ctypes import POINTER, Structure, c_float, c_int32, c_void_p
from typing import Any

FORMATS = {"bfloat16": 0, "int8": 1, "int4": 2, "int16": 3, "mxfp4": 4}
MIXERS = {"attention": 0, "delta_net": 1, "mamba": 2, "short_convolution": 3}
GATES = {"silu": 0, "tanh_gelu": 1, "clamped": 2}
GROUP = 64
MAX_HEAD_WIDTH = 512
MAX_TAPS = 8
MAX_INPUTS = 2**31 // 127**2 // GROUP * GROUP  # so that an 8-bit dot product fits 32 bits


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class CMatrix(Structure):
    _fields_ = _fields((c_void_p, "panels factors bias squares"), (c_int32, "format n_in n_out"))


class CRope(Structure):
    _fields_ = _fields(
        (c_void_p, "frequencies long_frequencies axes"), (c_int32, "n_pairs"), (c_float, "scale")
    )


class CAttention(Structure):
    _fields_ = _fields(
        (c_void_p, "query_gain key_gain sinks pool"),
        (CRope, "rope"),
        (c_int32, "n_heads n_kv_heads head_width n_blocks window only_looks_back"),
        (c_int32, "has_window_blocks borrows is_gated normalises_values growth_span"),
        (c_float, "growth scale cap"),
    )


class CRecurrence(Structure):
    _fields_ = _fields(
        (c_void_p, "taps tap_bias rates step_bias skips gain"),
        (c_int32, "n_taps n_channels n_heads n_key_heads key_width value_width"),
        (c_int32, "state_offset journal_offset"),
    )


class CMixer(Structure):
    _fields_ = _fields(
        (c_void_p, "gain post_gain"),
        (CMatrix, "in out"),
        (c_int32, "kind"),
        (CAttention, "attention"),
        (CRecurrence, "recurrence"),
    )


class CDense(Structure):
    _fields_ = _fields((c_void_p, "gain post_gain"), (CMatrix, "gate_up down"))


class CExperts(Structure):
    _fields_ = _fields(
        (c_void_p, "gain router_gain post_gain scales"),
        (CMatrix, "router"),
        (POINTER(CMatrix), "gate_ups downs"),
        (c_int32, "count n_active renormalises"),
    )


class CReminder(Structure):
    _fields_ = _fields(
        (c_void_p, "gain post_gain"), (CMatrix, "projection gate out"), (c_int32, "offset")
    )


class CLayer(Structure):
    _fields_ = _fields(
        (CMixer, "mixer"),
        (CDense, "dense"),
        (CExperts, "experts"),
        (CReminder, "reminder"),
        (c_void_p, "post_gain stream_scale"),
    )


class CGate(Structure):
    _fields_ = _fields((c_int32, "kind"), (c_float, "slope limit"))


class CModel(Structure):
    _fields_ = _fields(
        (c_int32, "n_layers width last_writer journal_width"),
        (c_float, "epsilon embedding_scale residual_scale logit_scale logit_cap"),
        (CGate, "gate"),
        (c_int32, "reach"),
        (c_void_p, "distance_biases final_gain"),
        (POINTER(CLayer), "layers"),
        (CMatrix, "embedding reminders head"),
    )


class CSave(Structure):
    _fields_ = _fields((c_void_p, "state"), (c_int32, "n_rows"))


class CRun(Structure):
    _fields_ = _fields(
        (c_void_p, "state journal"),
        (POINTER(CSave), "saves"),
        (c_int32, "n_saves first_row n_rows n_replayed n_settled"),
    )


class CNorm(Structure):
    _fields_ = _fields((c_void_p, "gain shift"))


class CStep(Structure):
    _fields_ = _fields(
        (c_int32, "n_tokens n_runs n_slots n_feature_sets"),
        (c_void_p, "tokens blocks window_blocks"),
        (POINTER(CRun), "runs"),
        (c_void_p, "features logits residual branch embedded reminders projected mixed rotations"),
        (c_void_p, "inputs tiles parts routing rows rotated_by"),
    )


class CSampling(Structure):
    _fields_ = _fields(
        (c_void_p, "logits draws picks scratch"), (c_int32, "n_rows n_tokens stride")
    )
