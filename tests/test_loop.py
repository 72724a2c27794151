def test_evolve_promotes_a_repair_and_apply_takes_it(project):
    result = project.json("evolve")
    assert (result["champion"], result["promoted"], result["rolled"]) == ("v1", True, [])
    assert result["runs"] == len(project.losses()) <= 200
    assert "refunds" not in project.read("prompt.md")
    assert "+Handle refunds with care." in project.zicato("diff").stdout

    project.zicato("apply")
    assert project.json("run")["score"]["value"] == 1
    again = project.json("evolve")
    assert (again["epoch"], again["stop_reason"]) == (result["epoch"], "nothing_to_fix")
