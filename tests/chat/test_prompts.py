import pytest

from gela_agent.chat.prompts import Prompt
from gela_envs import InputError


def test_a_template_may_hold_json_and_dollars_and_an_instruction_is_not_expanded(tmp_path):
    (path := tmp_path / "mine.txt").write_text('{"task": "$instruction"} $$5 ${choices}|$previous_answer')
    filled = Prompt(path).filled({"text": "go to $choices {0}", "choices": "0: stop"}, "earlier")
    assert filled == '{"task": "go to $choices {0}"} $5 0: stop|earlier'


@pytest.mark.parametrize(
    ("text", "cause"),
    [("$instruction $map", r"has \$map"), ("$instruction for $5", r"Write \$\$"), ("{instruction}", "same prompt")],
)
def test_a_faulty_template_is_named(tmp_path, text, cause):
    (path := tmp_path / "mine.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        Prompt(path)
