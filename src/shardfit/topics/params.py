"""The keys of `model:` for LDA."""

from dataclasses import dataclass

from shardfit.errors import InputError
from shardfit.parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class TopicParams:
    topics: int = parameter(20, "Topics to find.", ge=1, le=32_000)
    alpha: float = parameter(
        0.1, "The prior count of each topic in a document. Lower gives it fewer.", ge=1e-6, le=1000
    )
    beta: float = parameter(
        0.01, "The prior count of each word in a topic. Lower gives it fewer.", ge=1e-6, le=1000
    )
    sweeps: int = parameter(200, "Passes of the sampler over the tokens.", ge=1, le=1_000_000)
    timer: list[float] | None = parameter(
        None,
        "The least and the greatest share of the tokens to sample in a sweep, such as [0.4, 0.9]. "
        "Workers then stop each step together, and a run cannot be repeated exactly.",
    )


def check_timer(params: TopicParams) -> None:
    match params.timer:
        case None:
            return
        case [least, most] if 0 < least <= most <= 1:
            return
    raise InputError(
        "timer must be two shares above 0 and at most 1, the lesser first, such as [0.4, 0.9]; "
        f"not {params.timer}."
    )
