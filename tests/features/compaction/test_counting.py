"""The estimate of tokens, against counts by SmolLM2's tokenizer, which is dear on all but English."""

import base64
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.kernel.core import counting
from stepwell.kernel.format.messages import Image, Message, ToolResult

NOISE = b"".join(hashlib.sha256(bytes([number])).digest() for number in range(50))
SAMPLES = {
    "english": "Please send the refund request to the finance team by Friday, and tell the customer.",
    "code": "def total(items):\n    return sum(item.price * item.count for item in items if item.in_stock)\n",
    "chinese": "请在周五之前把退款申请提交给财务部门。仓库里的蓝色雨伞还剩十二把。",
    "japanese": "金曜日までに返金の申請を経理部に提出し、注文が取り消されたことをお客様に伝えてください。",
    "korean": "금요일까지 환불 신청서를 재무팀에 제출하고 주문이 취소되었다고 고객에게 알려 주세요.",
    "digits": " ".join(map(str, NOISE)),
    "json": json.dumps([{"id": byte * 97, "price": byte / 4, "in_stock": True} for byte in NOISE[:50]]),
    "base64": base64.b64encode(NOISE).decode(),
    "hex": NOISE.hex(),
}
REAL_TOKENS = {
    "english": 17,
    "code": 28,
    "chinese": 65,
    "japanese": 79,
    "korean": 107,
    "digits": 5700,
    "json": 1294,
    "base64": 1739,
    "hex": 2849,
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_is_near_the_real_count_and_leans_high(kind):
    assert 0.95 <= counting.of_text(SAMPLES[kind]) / REAL_TOKENS[kind] <= 1.5


def test_an_image_counts_the_same_whatever_its_bytes():
    image = Image("data:image/png;base64," + "A" * 1_000_000)
    assert counting.of_message(Message.user(image)) == counting.IMAGE_TOKENS
    assert 0 <= counting.of_part(ToolResult("c", "", (image, image))) - 2 * counting.IMAGE_TOKENS < 10


@given(st.text(st.characters()), st.integers(1, 50), st.integers(5, 200))
def test_any_text_can_be_cut_to_fit_and_one_that_fits_is_left_alone(text, times, tokens):
    text *= times
    assert counting.of_text(shown := counting.fit(text, tokens)) <= tokens
    assert (shown == text) == (counting.of_text(text) <= tokens)


@given(st.text(st.sampled_from("aA0 .한😀") | st.characters()))
def test_no_text_costs_more_than_the_bound_that_spares_small_ones_a_count(text):
    assert counting.of_text(text) <= len(text.encode("utf-8", "replace")) * counting.MOST_TOKENS_A_BYTE
