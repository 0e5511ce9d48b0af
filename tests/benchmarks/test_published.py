from benchmarks.published import MANUAL, TASKS, Score, table_row, with_row


def scores(in_training, evaluated):
    return [Score(501_760, in_training + shift, evaluated, 30) for shift in (-2, 0, 2)]


def test_a_score_is_compared_as_its_publisher_measured_it():
    row, holds = table_row("acrobot", scores(-95, -80))
    assert row == (
        "| `acrobot` | PPO Acrobot-v1 | 500,000 | **-95 ± 2** | -80 ± 0 | 30 | -86 (missed) | CleanRL |"  # noqa: E501
    )
    assert not holds
    assert table_row("acrobot", scores(-94, -500))[1]
    assert table_row("mountaincar-dqn", scores(-200, -111))[1]
    assert not table_row("lunarlander", scores(300, 217))[1]


def test_each_recipe_rewrites_its_own_row_of_the_manual():
    page = MANUAL.read_text()
    for recipe in TASKS:
        row, _ = table_row(recipe, scores(7, 7))
        assert set(with_row(page, row).splitlines()) - set(page.splitlines()) == {row}
