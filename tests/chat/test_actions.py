"""Reading the action out of an answer."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gela_agent.chat.actions import action_in, answer_for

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
    "Action:\n  1. Turn left": None,
    r"So the final answer is $\boxed{2}$.": 2,
    r"Action: $\boxed{2}$": 2,
    r"Action: \(3\)": 3,
    r"\[ \boxed{\text{Action: } 4} \]": 4,
    r"\boxed{\text{stop}}": 0,
    "Action: 1\nNo, wait: \\boxed{2}": 2,
    r"It is \boxed{2.5} ahead": None,
    r"It is \boxed{2\text{ m}} ahead": None,
    r"Action: $45^\circ$": None,
    "Action: <|begin_of_box|>1<|end_of_box|>": 1,
    "I take <|begin_of_box|>3<|end_of_box|>.": 3,
    "<answer>The door. Action: 5</answer>": 5,
    "Go on. <action>2</action>": 2,
    "2<|im_end|>": 2,
    "Action\uff1a2": 2,
    "Action: 1\n</think>2": 2,
    "Action: 2\n<reasoning>\nAction: 1 is a wall</reasoning>": 2,
    "<think><reasoning>no</reasoning>\nAction: 1": None,
}
THINKING = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<Thinking>", "</Thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
FORMS = ["Action: %d", "**Action:** %d.", '{"action": %d}', r"$\boxed{%d}$", "<|begin_of_box|>%d<|end_of_box|>", "%d"]
PIECES = ["Action", "action:", "stop", " here", "1", "0.", "\\boxed{", "\\text{", "<answer>", "<|", "<|begin_of_box|>"]
PIECES += [*' \t\n\r*_`"[(<#{}>$\\:=.)°\u017f']
MARKS = [mark for pair in THINKING for mark in pair]
BOUND_S = 5  # for 100,000 characters, which take milliseconds; a quadratic reader needs minutes


def jumbles(pieces):
    return st.lists(st.sampled_from(pieces), max_size=4).map("".join)


def seconds_for(answer):
    start = time.process_time()
    for cut_short in (False, True):
        action = action_in(answer, cut_short)
        assert action is None or 0 <= action < 10**6
    return time.process_time() - start


def test_an_answer_names_an_action_only_where_it_is_plain():
    assert {answer: action_in(answer) for answer in ANSWERS} == ANSWERS


def test_an_answer_that_was_cut_off_counts_only_if_it_had_decided():
    cut = {"Action: 3\n\nThe next": 3, "Maybe Action: 0? No, that is": None, "So:\nAction: 1": None, "1": None}
    assert {answer: action_in(answer, cut_short=True) for answer in cut} == cut


@given(st.text(), st.integers(0, 2000))
def test_the_teachers_answer_is_read_back_after_any_text(before, action):
    assert action_in(f"{before}\n{answer_for(action)}") == action


@given(st.sampled_from(THINKING), jumbles(PIECES), st.sampled_from(FORMS), st.integers(0, 2000))
def test_an_action_counts_after_the_thinking_and_never_inside_it(marks, thoughts, form, action):
    start, end = marks
    thinking = f"{start}{thoughts}\n{answer_for(action + 1)}\n"
    assert action_in(thinking + end + form % action) == action
    assert action_in(thinking + end) is None
    assert action_in(thinking) is None


@given(jumbles(PIECES + MARKS), jumbles(PIECES + MARKS).filter(bool), jumbles(PIECES + MARKS))
def test_any_long_repetition_is_read_quickly(start, repeated, end):
    assert seconds_for(start + repeated * (100_000 // len(repeated)) + end) < BOUND_S


@pytest.mark.parametrize("start", ["", "Action", "Action:", "Action:\n", "Action: stop", "1", "\\boxed{"])
def test_a_run_of_blanks_is_read_quickly(start):
    for blank in (" ", "\n", "*", '"', " \n"):
        assert seconds_for(f"{start}{blank * 100_000}x") < BOUND_S
