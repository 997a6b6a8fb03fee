"""Every scenario, by a name such as "claude-plain"."""

from tests.scenarios import claude, codex

SCENARIOS = {
    f"{harness}-{name}": scenario
    for harness, module in {"claude": claude, "codex": codex}.items()
    for name, scenario in module.SCENARIOS.items()
}
