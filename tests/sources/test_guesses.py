import pytest

import fastreg
from fastreg.sources import Request, Uses, reading


@pytest.mark.parametrize("distinct", [9, 40_000])
def test_a_false_category_is_refused_before_its_first_pass_ends(tmp_path, blocks_of, distinct):
    blocks_of(2000)
    words, numbers = ["a", "b"] * 20_000, [str(row % distinct) for row in range(40_000)]
    (path := tmp_path / "a.csv").write_text("\n".join(["g", *words, *numbers]))
    finished = []

    def work(source):
        for partition in list(source.partitions(Request(("g",)))):
            list(partition.blocks(1))
        finished.append(source.schema["g"].kind)

    with pytest.raises(fastreg.DataError, match=r"'[ab]' in column 'g'"):
        reading(path, Uses(("g",)), work)
    assert not finished
