def test_a_dry_run_spends_nothing_and_prices_the_budget_from_completed_runs(project):
    project.write(
        "agent.py",
        """\
        def run(message, session):
            if message.startswith("easy"):
                raise KeyError("before anything was paid for")
            session.record_usage(10, 10, usd=0.01)
            return "solved"
        """,
    )
    plan = project.json("evolve", "--dry-run")
    assert (plan["epoch"], plan["training"], plan["estimated_usd"]) == (None, 6, None)
    assert 0.1 < plan["smallest_gain"] < 0.5
    assert not (project.root / ".zicato").exists()

    project.zicato("run")
    project.write("brief.md", "Be brief.\n")
    plan = project.json("evolve", "--dry-run", "--max-runs", 300)
    assert plan["rolled"] == ["brief"] and round(plan["estimated_usd"], 6) == 3
    assert len(project.losses()) == 6
