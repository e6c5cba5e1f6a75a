"""The policies that a report compares: the guard's own, and the same at other thresholds."""

import math
from collections.abc import Mapping
from dataclasses import replace

from glibguard.policy import GhostGuard, PaperPolicy


def current_risks(policy: GhostGuard) -> dict[str, float]:
    """The policy's `flag_above` and `abstain_above` as risks, where they are set."""
    given = {name: value for name in ("flag_above", "abstain_above") if (value := getattr(policy, name)) is not None}
    in_nats = isinstance(policy, PaperPolicy)
    return {name: -math.expm1(-value) if in_nats else float(value) for name, value in given.items()}


def alternatives(policy: GhostGuard) -> dict[float, Mapping[str, float]]:
    """For each risk in the table, the settings to change so that `policy` withholds above it."""
    edges = {tenths / 10: tenths / 10 for tenths in range(1, 11)}
    if isinstance(policy, PaperPolicy):
        edges = {risk: -math.log1p(-risk) for risk in edges if risk < 1}
    edges |= {risk: float(getattr(policy, name)) for name, risk in current_risks(policy).items()}
    # A threshold that the user set does not give way by itself, as a default one does.
    lower = {name: getattr(policy, name) for name in ("flag_above", "sample_above") if policy.sets(name)}
    return {
        risk: {"abstain_above": edge} | {name: edge for name, value in lower.items() if (value or 0) > edge}
        for risk, edge in sorted(edges.items())
    }


def with_settings(policy: GhostGuard, settings: Mapping[str, float]) -> GhostGuard:
    """The policy that the user would have had by passing these settings as well."""
    defaults = {name: getattr(GhostGuard, name) for name in ("flag_above", "sample_above") if not policy.sets(name)}
    return replace(policy, **{**defaults, **settings})
