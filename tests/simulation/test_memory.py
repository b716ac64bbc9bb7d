import gc
import weakref

from tests.simulation.run import simulate


def test_a_finished_run_is_freed_though_its_members_were_killed():
    worlds = [simulate(seed)[0] for seed in range(5)]
    assert any(member.ending == "killed" for world in worlds for member in world.ended)
    references = [weakref.ref(world) for world in worlds]
    del worlds
    gc.collect()
    assert [reference() for reference in references] == [None] * 5
