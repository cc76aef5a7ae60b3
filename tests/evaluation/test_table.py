import pytest

from hod_edge.evaluation.table import as_text


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "+a",
        "-a.png",
        "@a",
        "\t=a",
        "\uff1da",
        "'a",
        "007",
        "1e5",
        "2024-01-02",
        "MARCH1",
        "5%",
        "True",
    ],
)
def test_what_a_spreadsheet_would_convert_is_marked_as_text(name):
    assert as_text(name) == f"'{name}"


@pytest.mark.parametrize("name", ["000.png", "a=1", "marble1", "t1", "may", "猫", "./1/2.jpg", ""])
def test_other_names_are_left_alone(name):
    assert as_text(name) == name
