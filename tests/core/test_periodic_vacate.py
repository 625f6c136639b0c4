from tests.harness import until


def test_the_reason_and_subcode_reach_the_user_log(pool):
    pool.shell(
        "sleep 600",
        log="log",
        periodic_vacate="NumJobStarts == 1",
        periodic_vacate_reason='"its turn is over"',
        periodic_vacate_subcode=42,
    )
    until(lambda: "Reason: its turn is over" in pool.read("log"))
    assert "Job was evicted. Code 1004 Subcode 42\n" in pool.read("log")
