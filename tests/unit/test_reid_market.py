"""Market-1501 as it is downloaded."""

from tests.files import make_files
from tests.layouts import open_layout


def identities_and_cameras(listing):
    return [(item.label, item.camera) for item in listing.items]


def test_market_1501_drops_junk_and_keeps_distractors(tmp_path):
    market = tmp_path / "Market-1501-v15"
    make_files(market, "bounding_box_train/0002_c1s1_1.jpg", "query/0007_c1s1_1.jpg")
    gallery = ["-1_c1s1_1.jpg", "0000_c2s1_1.jpg", "0007_c3s2_1.jpg", "Thumbs.db"]
    make_files(market / "bounding_box_test", *gallery)
    layout = open_layout("reid", tmp_path)
    assert identities_and_cameras(layout.listing("eval")) == [("0", "2"), ("7", "3")]
    assert identities_and_cameras(layout.queries()) == [("7", "1")]
