"""The accuracy that docs/accuracy.md promises, as element-by-element assertions."""

import torch
from harness import REFERENCE

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
RELATIVE = {torch.float32: 2e-5, torch.float64: 1e-12}
FLOOR = {torch.float16: 0.0, torch.bfloat16: 1e-30, torch.float32: 1e-30, torch.float64: 1e-290}
# Where terms cancel, the bound is relative to them. A shift of the logit by this much changes each
# term by about the bound, so the change in the exact result measures them.
SHIFT = {torch.float16: 2e-4, torch.bfloat16: 2e-4, torch.float32: 1e-5, torch.float64: 5e-13}


def _unit_in_last_place(exact, dtype):
    info = torch.finfo(dtype)
    return exact.abs().clamp(min=info.tiny).log2().floor().exp2() * info.eps


def assert_within(actual, exact, slack=0.0, relative=None):
    dtype, actual = actual.dtype, actual.double()
    assert actual.shape == exact.shape
    relative = relative or RELATIVE.get(dtype)
    bound = relative * exact.abs() if relative else _unit_in_last_place(exact, dtype)
    bound = torch.where(exact.abs() > FLOOR[dtype], bound, FLOOR[dtype]) + slack
    rounded = exact.to(dtype).double()
    right = (actual == rounded) | (actual.isnan() & exact.isnan())
    right |= exact.isfinite() & ((actual - exact).abs() <= bound)
    wrong = (~right).nonzero()[:5].tolist()
    assert not wrong, [(i, actual[tuple(i)].item(), exact[tuple(i)].item()) for i in wrong]


def assert_total(actual, exact, logits_dtype):
    assert actual.dtype == torch.promote_types(logits_dtype, torch.float32)
    assert_within(actual, exact, relative={2: 2e-4, 4: 1e-5, 8: 1e-12}[logits_dtype.itemsize])


def check(backend, function, inputs, *args, soft=False, upstream=1.0, **options):
    """Compares a call's loss and gradient with the fp64 reference's, and returns them."""
    actual = backend.run(function, inputs, *args, upstream=upstream, **options)
    upstream = torch.as_tensor(upstream, dtype=actual[0].dtype)

    def exact_at(shift):
        return REFERENCE.run(function, inputs.double() + shift, *args, upstream=upstream, **options)

    exact, slack = exact_at(0.0), [0.0, 0.0]
    if soft:
        up, down = exact_at(SHIFT[inputs.dtype]), exact_at(-SHIFT[inputs.dtype])
        slack = [
            torch.maximum((u - e).abs(), (d - e).abs()).nan_to_num(0, 0, 0)
            for e, u, d in zip(exact, up, down, strict=True)
        ]
    if actual[0].dim() == 0 and options.get("reduction") != "none":
        assert_total(actual[0], exact[0], inputs.dtype)
    else:
        assert_within(actual[0], exact[0], slack[0])
    assert_within(actual[1], exact[1], slack[1])
    return actual
