"""The checks, in the order in which a trial meets them. Each declares what it needs."""

from verify.checks import (
    by_itself,
    gradients,
    metadata,
    mutation,
    provenance,
    races,
    random,
    refills,
    same_bits,
    second_derivative,
    state,
    streams,
    users_comparison,
    values,
)
from verify.checks.needs import CheckFunction

CHECKS: tuple[CheckFunction, ...] = (
    metadata.same_metadata,
    mutation.nothing_overwritten,
    values.results_match,
    users_comparison.results_pass,
    random.draws_are_fair,
    state.another_config_is_right,
    provenance.own_stores_reach_the_result,
    by_itself.results_are_finite,
    gradients.gradients_match,
    same_bits.a_row_is_the_same_alone,
    same_bits.every_call_is_the_same,
    gradients.gradcheck_passes,
    by_itself.gradients_are_slopes,
    races.repeats_agree,
    state.every_config_agrees,
    streams.follows_the_stream,
    streams.follows_the_device,
    streams.replays_in_a_graph,
    second_derivative.is_right_or_absent,
    refills.every_call_is_right,
    state.follows_new_values,  # last, because it refills the first run's tensors
)
