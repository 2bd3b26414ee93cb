from gela_training.distributed.placement import ActorPlace, place_actors


def node(name, alive=True, **resources):
    return {"NodeID": name, "Alive": alive, "Resources": resources}


def test_actors_follow_cpus_unless_they_render():
    nodes = [node("a", CPU=24), node("b", CPU=8, GPU=2), node("c", CPU=64, GPU=8, alive=False)]
    assert [place.node_id for place in place_actors(nodes, 4, renders=False)] == ["a", "b", "a", "a"]
    assert place_actors(nodes, 3, renders=True) == [ActorPlace("b", rank, 2) for rank in range(3)]
