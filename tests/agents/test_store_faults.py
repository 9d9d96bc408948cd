"""Store faults as the runner combines them."""

from acp_recovery.scenario.steps import Damage, Recover, Tear, Turn
from acp_recovery.scenario.traits import scenario_of
from agents.rig import Rig


def test_damage_is_not_taken_for_the_way_in_which_the_agent_writes():
    scenario = scenario_of([Turn(), Turn(), Turn(), Damage(kind="body-null", turn=1), Tear(), Recover()])
    with Rig() as rig:
        assert rig.run(scenario).status == "passed"
