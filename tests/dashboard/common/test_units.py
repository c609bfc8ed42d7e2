import shlex

from dashboard.common.units import settings_text


def test_settings_can_be_pasted_into_a_shell():
    assert settings_text({"TILE": 8, "FLAG": "-O2"}) == "TILE=8 FLAG=-O2"
    text = settings_text({"TYPE": "unsigned int", "CODE": "$(x); 'y'", "NONE": ""})
    assert shlex.split(text) == ["TYPE=unsigned int", "CODE=$(x); 'y'", "NONE="]
