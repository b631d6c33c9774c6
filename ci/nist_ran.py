"""Fail unless a JUnit report shows that the tests on NIST's sets ran, and did not skip."""

import sys
from xml.etree import ElementTree

WANTED = {"linear", "repeated_to_millions", "in_many_blocks", "nonlinear"}


def main(report: str) -> None:
    cases = ElementTree.parse(report).iter("testcase")
    ran = {case.attrib["name"].partition("[")[0] for case in cases if case.find("skipped") is None}
    if missing := sorted({f"test_nist_{name}" for name in WANTED} - ran):
        sys.exit(f"The reference data is there, but these did not run: {', '.join(missing)}")


if __name__ == "__main__":
    main(sys.argv[1])
