import pytest

from zicato.base.text import without_thinking, word_count, words


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>\nIs it 4?\n</think>\n\n5", "5"),
        (" <thinking>a</thinking><think>b</think>5", "5"),
        ("The template opened it.\n</think>\n5", "5"),
        ("<think>It is 5, or", ""),
        ('<think>a</think>{"text": "<think>b</think>"}', '{"text": "<think>b</think>"}'),
        ('{"text": "End with.</think>"}', None),
        ("Close it with </think> as usual.", None),
        ("Write <think>this</think> first.", None),
    ],
)
def test_only_a_leading_block_is_thinking(reply, answer):
    assert without_thinking(reply) == (reply if answer is None else answer)


def test_words_in_any_script():
    assert words("Don't pay, José!") == ["don", "t", "pay", "josé"]
    assert words("यह किताब है।") == ["यह", "किताब", "है"]
    assert words("我的iPhone坏了") == ["我", "的", "iphone", "坏", "了"]
    assert words("カードが届きません。") == ["カード", "が", "届", "きません"]


def test_a_label_counts_as_short_and_a_sentence_as_long():
    assert all(
        word_count(label) < 5 for label in ["中华人民共和国", "パスワードリセット", "New York"]
    )
    sentences = [
        "您的订单已经发货了我们预计三天之内送达",
        "ご注文の商品は本日発送しましたので三日以内に届きます",
    ]
    assert all(word_count(sentence) >= 8 for sentence in sentences)
