"""A judge's reply is read only if it has one meaning."""

import pytest

from stepwell.kernel.core import verdicts
from stepwell.kernel.features.workflows import choices


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("PASS", True),
        ("PASSED", True),
        ("**Pass.** No test fails any more.", True),
        ("Verdict: PASS", True),
        ("PASS\nIt used to FAIL on empty input, and that is mended.", True),
        ("The tests ran, and all are green.\n\nPASS", True),
        ("<think>It could FAIL.</think>PASS", True),
        ('```json\n{"passed": true}\n```', True),
        ("FAIL: two tests do not pass.", False),
        ("Failed. The changelog is missing.", False),
        ('{"verdict": "fail", "reason": "No test."}', False),
        ("It cannot pass like this.\nVerdict: FAIL", False),
        ("", None),
        ("Pass/fail: FAIL", None),
        ("Passed tests: none", None),
        ("It looks fine to me.", None),
        ("PASS/FAIL: I cannot tell.", None),
        ("PASS would be wrong here", None),
        ("Passing this would be a mistake.", None),
        ("Passed: 3\nFailed: 2", None),
        ("PASS\nOn second thoughts the test is missing.\nFAIL", None),
        ('{"passed": true, "verdict": "FAIL"}', None),
        ("<think>PASS", None),
        ("Criterion 1 result: PASS\nCriterion 2: FAIL\nOverall: FAIL", False),
        ("Passed: 2 of 5 tests", None),
        ("**Pass:** the code compiles.\n**Fail:** two tests fail.", None),
        ("The tests still fail.\nExpected result: PASS", None),
        ("Pass-through is broken.", None),
        ("PASS: false", None),
        ("PASS: 12 passed, 0 FAILED.", True),
        ("FAIL: No. The answer is missing.", False),
        ("PASS: No.", None),
        ("PASS: No test fails.", True),
        ("PASS: 3, FAIL: 2", None),
        ("PASS\n\nOn reflection they do not, so my verdict is FAIL for now.", None),
        ("PASS\nTests passed: 12\nFailed: 0", True),
        ("PASS\n<reasoning>All green.</reasoning>", True),
        ("It could FAIL.</think>PASS", True),
        ("## Verdict\nPASS\n## Reason\nAll green.", True),
    ],
)
def test_a_milestones_verdict(reply, passed):
    verdict = verdicts.read(reply)
    assert (verdict and verdict.passed) is passed


def test_the_reason_is_what_follows_the_verdict():
    assert verdicts.read("FAIL: two tests fail.").reason == "two tests fail."


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        (1, 1),
        ("1", 1),
        ("**Answer 2**", 2),
        ("Answer 0 is wrong. The best is answer 1.", 1),
        ("I choose 2, because 0 and 1 miss the point.", 2),
        ("Answer 0 has 3 errors, and answer 1 has 2.\n\n2", 2),
        ({"best": 1, "score": 9}, 1),
        ('{"winner": 0}', 0),
        ("Answer 0 is wrong.", None),
        ("0 or 1", None),
        ("Answer 0\nToo long.\nAnswer 1\nGood.", None),
        ("The best is answer 1. No, the best is answer 2.", None),
        ("Rejected answer: 0\nChosen: 1", 1),
        ('{"selected": "Answer 1", "errors_found": 0}', 1),
        ("The worst answer is 0.", None),
        ("Answer 0. Wrong: it miscounts. Answer 1 is correct.", None),
        ({"errors_found": 0}, None),
        ("1. Answer 0 is accurate. Answer 1 has a bug.", None),
        ("1. Answer 0 is accurate. Answer 1 has a bug.\n\nI would go with Answer 0.", 0),
        ("1. It has no bug.", 1),
        ("3", None),
        (-1, None),
        (True, None),
        ({"first": 0, "second": 1}, None),
    ],
)
def test_the_choice_among_three_candidates(reply, chosen):
    assert choices.of_candidates(reply, 3) == chosen
