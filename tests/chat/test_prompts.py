import pytest
from hypothesis import given
from hypothesis import strategies as st

from gela_envs import InputError
from gela_envs.chat.prompts import Prompt, action_in, answer_for

ANSWERS = {
    "Action: 3": 3,
    "I pass 2 doors, 45° left.\n**Action:** 12.": 12,
    '{"thought": "the stairs", "action": 4}': 4,
    "action = [2]": 2,
    "Action: 1 is wrong, so\nAction: 2: go to place C, 25° left": 2,
    "<think>Action: 1</think>5": 5,
    " 7.\n": 7,
    "Action 6": 6,
    "2: go to place C, 25° left, 2.9 m": 2,
    "Action: STOP": 0,
    "stop": 0,
    "": None,
    "<think>Perhaps Action: 1, or": None,
    "1. First I look round.": None,
    "0: stop here\n1: go to place B": None,
    "Action 2 leads to the hall, while": None,
    "Action: 2.5 m ahead": None,
    "Action: 45° left": None,
    "Action: -1": None,
    "Action: " + "9" * 5000: None,
    "Do not stop": None,
    "Action: 2\nNext action: stop at the door.": 2,
    "I pass the sofa. Action: 4": 4,
    "**Action:**\n3": 3,
    "Action: stop here.": 0,
    "Action: stop at the door": None,
    "Action: 2 meters ahead": None,
    "Action:\n1. Turn left\n2. Go": None,
}


def test_an_answer_names_an_action_only_where_it_is_plain():
    assert {answer: action_in(answer) for answer in ANSWERS} == ANSWERS


def test_an_answer_that_was_cut_off_counts_only_if_it_had_decided():
    cut = {"Action: 3\n\nThe next": 3, "Maybe Action: 0? No, that is": None, "So:\nAction: 1": None, "1": None}
    assert {answer: action_in(answer, cut_short=True) for answer in cut} == cut


@given(st.text(), st.integers(0, 2000))
def test_the_teachers_answer_is_read_back_after_any_text(before, action):
    assert action_in(f"{before}\n{answer_for(action)}") == action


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
