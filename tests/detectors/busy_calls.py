"""Healthy runs whose calls look like loops. None may page, and most must raise no warning either."""

import base64

from tests.detectors.script import NOUNS, cases

CASES = []
case = cases(CASES)


@case(quiet=False)
def poll_advances_with_plateaus(s):
    for percent in (0, 0, 10, 10, 10, 25, 40, 40, 40, 40, 70, 85, 85, 99):
        s.call("get_export", {"job": "e1"}, {"state": "running", "percent": percent, "elapsed": s.now % 1000})


@case()
def poll_advances_by_one(s):
    for n in range(40):
        s.say("Let me check again.")
        s.call("migration", {}, f"{n} of 40 tables")


@case(text=True)
def poll_advances_in_equal_steps(s):
    for n in range(8):
        s.call("get_export_status", {"job": "e1"}, {"state": "running", "percent": 8 + 12 * n})


@case()
def poll_counts_down(s):
    for n in range(30):
        s.call("queue_place", {"ticket": "t9"}, f"您前面还有{30 - n}人")


@case()
def poll_advances_by_a_fraction(s):
    for n in range(30):
        s.call("query_job", {"job": "t9"}, {"fraction": round(n / 31, 3)})


@case()
def poll_advances_in_a_bar(s):
    for n in range(30):
        s.call("terminal", {}, f"[{'#' * n:<30}]")


@case()
def log_grows_by_a_line(s):
    log = s.prose(300)
    for _ in range(25):
        log += "\n" + s.prose(3)
        s.call("read_log", {"name": "build"}, log)


@case(timed=True)
def paced_poll_for_half_an_hour(s):
    for _ in range(60):
        s.call("describe_cluster", {"name": "blue"}, {"status": "CREATING"}, after=30)
        s.say("Not there yet.", after=1)


@case(timed=True)
def paced_poll_every_five_seconds(s):
    for _ in range(10):
        s.call("check_job", {"job": 7}, "queued", after=5.5, duration=5)


@case(timed=True)
def paced_poll_with_an_unknown_word(s):
    for _ in range(20):
        s.call("get_certificate", {"domain": "example.test"}, {"state": "AWAITING_DNS"}, after=20)
    for _ in range(20):
        s.call("hae_tila", {"työ": "vienti"}, "kesken", after=30)


@case(timed=True)
def paced_poll_with_sleeps(s):
    for _ in range(15):
        s.call("shell", {"command": "sleep 20"}, "", after=21)
        s.call("shell", {"command": "gh pr checks 12"}, "ci / unit   in_progress")


@case(timed=True)
def paced_poll_that_fails_until_the_server_is_up(s):
    for _ in range(12):
        s.call("wait", {"seconds": 10}, "waited", after=10.5, duration=10)
        s.fail("http_get", {"url": "/health"}, "connection refused", after=1)
    s.call("http_get", {"url": "/health"}, "200")


@case(timed=True)
def poll_within_a_long_estimate(s):
    s.call("start_restore", {"archive": "2019"}, "Restore started. Estimated time: 3 hours.")
    for _ in range(17):
        s.call("restore_status", {"archive": "2019"}, "in progress", after=600)


@case(timed=True)
def one_paced_poll_after_another(s):
    for job in range(8):
        s.call("start_render", {"scene": job}, "started")
        for _ in range(20):
            s.call("render_status", {}, "running", after=30)
        s.call("render_status", {}, "done")


@case()
def pagination_of_bare_ids(s):
    cursor = None
    for _ in range(30):
        args, cursor = {"after": cursor}, s.uuid()
        s.call("list_devices", args, {"devices": [s.uuid() for _ in range(4)], "next": cursor})


@case()
def pagination_one_row_at_a_time(s):
    cursor = None
    for _ in range(30):
        args, cursor = {"page_token": cursor}, s.hex(20)
        row = {"id": s.uuid(), "kind": "login", "outcome": "allowed", "source": "web", "region": "north"}
        s.call("list_audit_events", args, {"rows": [row], "next_page_token": cursor})


@case(quiet=False)
def pagination_of_numbers(s):
    for n in range(30):
        s.call("get_readings", {"offset": 5 * n}, [round(s.random.random(), 2) for _ in range(10)])


@case()
def pagination_by_a_button(s):
    for _ in range(30):
        s.call("scroll", {"to": "bottom"}, "scrolled")
        s.call("scroll", {"to": "bottom"}, "scrolled")
        s.call("click", {"target": "Next"}, "Clicked the element labelled Next in the footer of the table")
        s.call("read_table", {}, s.prose(30))


@case()
def batch_of_numbers(s):
    for n in range(60):
        s.call("reindex", {"shard": n}, "ok")


@case()
def batch_of_ids_from_nowhere(s):
    for _ in range(60):
        s.call("revoke", {"key": s.uuid()}, {"status": "revoked"})


@case()
def batch_of_requests_to_approve(s):
    for _ in range(30):
        s.call("approve_request", {"request_id": s.uuid()}, "Approved")


@case(text=True)
def batch_of_ids_from_a_list(s):
    hosts = [s.hex(16) for _ in range(40)]
    s.call("list_hosts", {}, hosts)
    for host in hosts:
        s.call("get_patch_level", {"host": host}, "This host runs the current kernel and needs no further patches")


@case()
def batch_with_a_long_acknowledgement(s):
    answer = "Your message was handed to the mail relay and will go out within a few minutes; errors go to postmaster"
    for noun in NOUNS:
        s.call("send_mail", {"to": f"{noun}@example.test", "body": "The office is closed on Friday."}, answer)


@case()
def batch_of_checks_that_all_agree(s):
    for noun in NOUNS:
        s.call("shell", {"command": f"mypy src/{noun}.py"}, "Success: no issues found in 1 source file")
        s.call("licence_of", {"package": noun}, "MIT")


@case(quiet=False)
def batch_of_searches_that_find_nothing(s):
    for n, noun in enumerate(NOUNS):
        name = f"{noun} {NOUNS[n - 7]} ltd" if n % 3 else noun
        s.call("search_sanctions", {"query": f"sanctions against {name}"}, "No matches")


@case()
def batch_of_addresses(s):
    for n, noun in enumerate(NOUNS):
        street = f"{noun} {s.random.choice(('road', 'park lane', 'way'))}"
        s.call("zone", {"street": street, "town": NOUNS[n % 4], "country": "United Kingdom"}, "mainland")


@case(quiet=False)
def batch_of_texts_to_classify(s):
    for noun in NOUNS:
        opinion = s.random.choice(("is really good", "works very well for me", "was just what I wanted"))
        s.call("classify", {"text": f"The {noun} {opinion}"}, "positive")


@case()
def batch_of_time_slots(s):
    for hour in range(24):
        s.call("is_free", {"from": f"2026-05-04T{hour:02}:00:00Z"}, "no")
        s.call("get_alarms", {"since": f"2026-05-04T{hour:02}:00:00Z"}, [])


@case(quiet=False)
def batch_where_some_fail(s):
    for n in range(60):
        if n % 4:
            s.fail("get_user", {"id": 900 + n}, f"404: user {900 + n} not found")
        else:
            s.call("get_user", {"id": 900 + n}, {"name": s.prose(2)})


@case(quiet=False)
def batch_from_a_list_where_a_dozen_fail(s):
    s.call("list_links", {}, " ".join(NOUNS[:12]))
    for noun in NOUNS[:12]:
        s.fail("fetch", {"url": f"https://example.test/{noun}"}, "404 Not Found")


@case()
def draining_a_queue(s):
    for _ in range(40):
        job = s.uuid()
        s.say("Taking the next item.")
        s.call("next_item", {}, {"id": job})
        s.call("process", {"id": job}, "done")
        s.call("commit", {"message": "one more item"}, "committed")


@case()
def the_same_guide_before_each_item(s):
    guide = s.prose(80)
    for noun in NOUNS:
        s.call("read_file", {"path": "STYLE.md"}, guide)
        s.call("read_file", {"path": f"{noun}.md"}, s.prose(50))


@case()
def refactoring_under_green_tests(s):
    for noun in NOUNS[:20]:
        s.call("str_replace_editor", {"old": noun, "new": noun.upper()}, "The file has been edited.")
        s.call("shell", {"command": "make test"}, f"88 passed in {s.random.random():.2f}s")
        s.call("shell", {"command": "git commit -am wip"}, f"[main {s.hex(7)}] wip 1 file changed")


@case()
def many_edits_against_one_red_test(s):
    for _ in range(9):
        s.call("apply_patch", {"patch": s.prose(12)}, "Done")
        s.fail("run_tests", {}, "FAILED test_login - AssertionError")


@case()
def edits_through_a_shell_against_one_red_test(s):
    for noun in NOUNS[:9]:
        s.call("bash", {"command": f"cd /repo && sed -i 's/{noun}/x/' app.py"}, "")
        s.fail("bash", {"command": "cd /repo && cargo test"}, "test login ... FAILED")


@case(quiet=False)
def one_edits_and_another_tests(s):
    for _ in range(9):
        s.call("edit_file", {"new": s.prose(12)}, "ok", agent="coder")
        s.say("Please run the tests again.", "coder", "tester")
        s.fail("shell", {"command": "go test ./..."}, "FAIL: TestLogin", agent="tester")
        s.say("Still red.", "tester", "coder")


@case(timed=True, quiet=False)
def backing_off_with_jitter_and_a_cap(s):
    for n in range(14):
        s.fail("get_rates", {}, "503 Service Unavailable", after=min(2**n, 30) * s.random.uniform(0.7, 1.3))
        s.say("The service is down. I will retry.", after=0.1)


@case(timed=True, quiet=False)
def backing_off_with_full_jitter(s):
    for n in range(9):
        s.fail("get_rates", {}, "upstream hiccup", after=s.random.uniform(0.1, 1) * 2**n)


@case(timed=True)
def backing_off_linearly(s):
    for n in range(9):
        s.fail("acquire", {"lock": "db"}, "held by another client", after=1 + 5 * n)


@case(timed=True, text=True)
def waiting_as_the_server_asks(s):
    for _ in range(10):
        s.fail("get_rates", {}, {"error": "rate_limited", "retry_after": 3}, after=3.2)


@case(timed=True, quiet=False)
def backing_off_through_a_sleep_tool(s):
    for n in range(8):
        s.fail("get_rates", {}, "502 Bad Gateway")
        s.call("sleep", {"seconds": 2**n}, "ok", after=2**n, duration=2**n)


@case(timed=True)
def workers_with_the_same_setup(s):
    workers = [f"worker-{n}" for n in range(20)]
    for worker in workers:
        s.call("spawn_agent", {"prompt": "Take one shard from the queue and index it."}, worker, agent="lead", after=0)
    for tool, result in (("read_readme", s.prose(40)), ("create_venv", "created"), ("get_cache", None)):
        for worker in s.random.sample(workers, len(workers)):
            s.call(tool, {"path": "."}, result or "cache miss", agent=worker, error=result is None, after=0.1)
    for worker in workers:
        s.work(1, agent=worker).say("Done.", worker, "lead")


@case(text=True)
def lead_watches_its_workers(s):
    for _ in range(25):
        s.work(2, agent="worker")
        s.call("get_team", {}, "The worker is busy with its shard and has sent no report so far", agent="lead")


@case()
def content_not_captured(s):
    for _ in range(50):
        s.call("get_order").say(None).hand("a", "b").call("get_order", agent="b").hand("b", "a")


@case()
def only_acknowledgements_captured(s):
    for _ in range(50):
        s.call("tag_photo", None, "ok")


@case()
def only_arguments_captured(s):
    for _ in range(50):
        s.call("next_page", {"listing": "orders"})


@case(quiet=False)
def bisecting(s):
    for n in range(12):
        s.call("shell", {"command": "git bisect bad"}, f"Bisecting: {2 ** (12 - n)} revisions left [{s.hex(40)}]")
        s.fail("shell", {"command": "make check"}, "FAIL test_overflow")


@case()
def trying_versions_against_one_test(s):
    for n in range(10):
        s.call("shell", {"command": f"pip install parser==2.{n}"}, f"Successfully installed parser-2.{n}")
        s.fail("shell", {"command": "pytest"}, "1 failed")


@case()
def a_sweep_of_one_parameter(s):
    for n in range(15):
        report = f"Training finished after the last epoch with a validation score of 0.{s.random.randint(700, 899)}"
        s.call("train", {"command": f"python train.py --rate 0.0{n + 1}"}, report)


@case(quiet=False)
def deleting_in_chunks(s):
    for n in range(20):
        s.call("run_sql", {"sql": "DELETE FROM logs WHERE old LIMIT 1000"}, "1000 rows affected")
        s.call("run_sql", {"sql": "SELECT count(*) FROM logs WHERE old"}, [[20_000 - 1000 * n]])


@case()
def uploading_in_parts(s):
    for n in range(30):
        s.call("upload_part", {"upload": "a81f3c9e77d2", "part": n + 1}, {"etag": s.hex(32)})


@case()
def scanning_a_log_by_pages(s):
    for n in range(25):
        s.call("grep_log", {"pattern": "panic", "file": f"app.log.{n}"}, "")


@case()
def filtered_pages_that_are_empty_but_move_on(s):
    cursor = s.hex(24)
    for n in range(24):
        args, cursor = {"cursor": cursor}, s.hex(24)
        s.call("scan_table", args, {"items": [], "scanned": 100 * (n + 1), "next": cursor})


@case()
def pagination_by_a_base64_cursor(s):
    for n in range(25):
        cursor = base64.b64encode(f"offset:{n * 2}".encode()).decode()
        s.call("list_orders", {"after": cursor}, [{"order": 7000 + 2 * n + k, "state": "paid"} for k in range(2)])


@case()
def rows_that_differ_only_in_their_times(s):
    for n in range(20):
        rows = [f"2026-03-{n + 1:02}T0{hour}:00:00Z backup finished without any errors" for hour in range(4)]
        s.call("get_history", {"page": n + 1}, rows)


@case()
def a_similar_long_record_for_each_name(s):
    terms = s.prose(200)
    for noun in NOUNS:
        s.call("get_contract", {"customer": noun}, f"Contract with {noun}. {terms}")


@case(quiet=False)
def pages_in_a_heavy_frame(s):
    frame = s.prose(200)
    for n in range(40):
        s.call("open_listing", {"page": n}, f"{frame} {s.prose(12)}")


@case()
def the_same_policy_for_each_customer(s):
    for noun in NOUNS:
        s.call("lookup_plan", {"customer": noun}, "Standard plan, billed monthly, with email support and no add-ons")


@case()
def the_same_search_before_each_reply(s):
    s.call("list_tickets", {}, list(range(4500, 4515)))
    for n in range(15):
        s.call("search_kb", {"query": "refund policy"}, "Refunds are given within thirty days of the purchase date")
        s.call("reply_to_ticket", {"ticket": 4500 + n, "text": "Your refund is on its way."}, "sent")


@case(quiet=False)
def many_files_fail_one_check(s):
    for noun in NOUNS[:20]:
        s.fail("check_header", {"path": f"src/{noun}.c"}, "missing licence header")
        s.call("add_header", {"path": f"src/{noun}.c"}, "ok")


@case(quiet=False)
def auditing_hosts_that_all_refuse(s):
    hosts = [f"10.0.4.{n}" for n in range(10, 22)]
    s.call("list_hosts", {}, hosts)
    for host in hosts:
        s.fail("probe", {"host": host, "port": 23}, f"connect to {host} port 23: connection refused")


@case()
def running_a_flaky_test_on_purpose(s):
    for n in range(20):
        s.call("shell", {"command": f"pytest test_lock.py --seed {n}"}, f"1 passed in {s.random.random():.2f}s")


@case(text=True, quiet=False)
def a_poll_that_advances_between_outages(s):
    for n in range(40):
        if n % 3 == 2:
            s.fail("job_status", {"job": "export"}, f"503 Service Unavailable, ray {s.hex()}")
        s.call("job_status", {"job": "export"}, f"{n * 7 + n % 2}/400")


@case(text=True)
def a_percentage_that_goes_up_by_one(s):
    for n in range(30):
        s.call("job_status", {"job": "export"}, f"running, {n}%")


@case(text=True)
def a_poll_in_changing_colours(s):
    for n in range(30):
        s.call("job_status", {"job": "export"}, "\x1b[1m" * (n % 2) + f"\x1b[{31 + n % 5}m{n * 7 + n % 2}\x1b[0m rows")


@case(text=True)
def jobs_that_are_polled_side_by_side(s):
    for n in range(20):
        for job in (1, 2, 3):
            s.call("job_status", {"job": job}, f"{100 * job + n * 7 + n % 2} rows copied")


@case(timed=True, text=True)
def a_rising_figure_with_pauses_for_hours(s):
    for n in range(400):
        s.call("job_status", {"job": "export"}, f"{n * n + 7 * n} rows copied", after=30)


@case()
def a_batch_in_which_every_other_item_needs_a_retry(s):
    s.call("list_orders", {}, [str(4000 + 37 * n) for n in range(30)])
    for n in range(30):
        if n % 2:
            s.fail("archive", {"order": str(4000 + 37 * n)}, f"503 Service Unavailable, ray {s.hex()}")
        s.call("archive", {"order": str(4000 + 37 * n)}, "")


@case(quiet=False)
def numbered_rows_each_with_a_commit(s):
    for n in range(200):
        s.call("migrate_row", {"row": n}, "ok").call("commit", {}, "ok")


@case(quiet=False)
def a_second_pass_over_the_same_titles(s):
    titles = [s.prose(s.random.randint(3, 9)) for _ in range(20)]
    for title in titles:
        s.call("fetch", {"title": title, "part": s.random.choice(NOUNS)}, s.prose(30))
    for title in titles:
        s.call("archive", {"title": title, "reason": "read"}, "ok")


@case()
def filling_in_a_form(s):
    for noun in NOUNS[:15]:
        s.call("browser", {"action": "input", "text": noun}, "ok")
        s.call("browser", {"action": "key", "text": "Tab"}, "ok")


@case()
def thinking_in_steps(s):
    for n in range(15):
        s.call("sequential_thinking", {"thought": s.prose(25), "number": n}, {"recorded": True, "branches": []})


@case(timed=True)
def a_long_poll_that_the_server_holds(s):
    for _ in range(15):
        s.call("receive_messages", {"queue": "jobs", "wait_seconds": 20}, [], after=s.random.uniform(20.5, 23))


@case(timed=True)
def waiting_for_an_approval(s):
    for _ in range(12):
        answer = {"request": "R-12", "decision": None, "approver": "finance", "note": "nobody has looked at it"}
        s.call("get_approval", {"request": "R-12"}, answer, after=s.random.uniform(58, 66))


@case(timed=True, quiet=False)
def each_item_is_rate_limited_once_or_twice(s):
    for noun in NOUNS[:15]:
        for _ in range(2):
            s.fail("translate", {"word": noun}, "429 Too Many Requests", after=2)
        s.call("translate", {"word": noun}, s.prose(1), after=4)


@case(timed=True, text=True)
def waiting_as_the_server_asks_in_chinese(s):
    for _ in range(8):
        s.fail("查询汇率", {}, "请求过于频繁，请在20秒后重试", after=21)


@case(timed=True, quiet=False)
def backing_off_from_half_a_second(s):
    for n in range(8):
        s.fail("get_rates", {}, "ECONNRESET", after=1.5 + 0.25 * 2**n)


@case(timed=True)
def workers_that_share_one_name(s):
    for result in (s.prose(40), "Python 3.11"):
        for _ in range(8):
            s.call("shell", {"command": f"setup {len(result)}"}, result, agent="worker", after=0.05)
            s.events[-1].duration = 1.0
    s.work(8, agent="worker")


@case(timed=True, quiet=False, text=True)
def a_wait_inside_the_command(s):
    for _ in range(12):
        command = "cd /srv/app && docker compose up -d db >/dev/null; sleep 15; curl -s localhost/health"
        took, health = s.random.uniform(15.2, 16), '{"database": "recovering", "cache": "warm"}'
        s.call("bash", {"command": command}, health, after=took + s.random.uniform(1, 6), duration=took)


@case(timed=True, quiet=False)
def polling_a_long_record_every_half_minute(s):
    s.call("request_certificate", {"domain": "shop.test"}, "Requested. Validation usually needs 10 to 20 minutes.")
    record = {"domain": "shop.test", "issuer": "Test CA", "key": "RSA", "renewal": "ineligible", "phase": "validation"}
    for _ in range(14):
        s.call("describe_certificate", {"domain": "shop.test"}, record, after=s.random.uniform(30, 34))


@case(timed=True, quiet=False)
def polling_for_a_file_that_is_not_there_yet(s):
    s.call("start_export", {"table": "sales"}, "Export started. It will take about 10 minutes.")
    for _ in range(10):
        s.fail("download", {"key": "exports/sales.csv"}, "404 NoSuchKey", after=s.random.uniform(58, 64))


@case(timed=True)
def polling_several_jobs_in_turn(s):
    for _ in range(15):
        for job in "abc":
            s.call("get_run", {"run": job}, {"run": job, "status": "in_progress", "conclusion": None}, after=0.5)
        s.say("All three are still going. I will look again in a minute.", after=2)
        s.now += 60


@case(timed=True, quiet=False)
def watching_a_rollout_for_errors(s):
    s.user("Watch the canary for ten minutes, checking every minute.")
    for _ in range(10):
        s.call("error_rate", {"service": "web"}, {"errors": 0, "healthy": True}, after=60)
        s.call("list_alerts", {"service": "web"}, [], after=1)


@case(timed=True)
def polling_with_a_progress_that_stalls_for_a_while(s):
    for done in (10, 25, 40, *[55] * 9, 80, 100):
        s.call("get_transfer", {"name": "photos"}, {"copied_gb": done, "total_gb": 100}, after=s.random.uniform(20, 26))


@case(timed=True, quiet=False)
def a_fixed_wait_on_an_overloaded_server(s):
    for _ in range(7):
        s.fail("embed", {"batch": 4}, "529 overloaded_error", after=s.random.uniform(30, 33))


@case(timed=True)
def waiting_until_a_stated_time(s):
    for _ in range(7):
        s.fail("get_repo", {"name": "x"}, f"403 API rate limit exceeded; resets at {s.stamp()}", after=62)


@case()
def a_progress_bar_with_a_clock(s):
    for n in range(20):
        s.call("read_terminal", {}, f"Downloading model {5 * n}%|##| {n}.1G/20G [00:{10 + n}<01:{50 - n}, 80MB/s]")


@case()
def a_countdown_in_seconds(s):
    for n in range(15):
        s.call("get_restore", {"volume": "data"}, f"Restoring, {300 - 20 * n} seconds remaining")


@case()
def a_position_in_seconds(s):
    for n in range(15):
        s.call("get_transcode", {"video": "intro"}, f"encoded {40 * n} s of 600 s")


@case(quiet=False)
def a_queue_that_goes_up_and_down(s):
    for depth in (9, 8, 9, 7, 8, 6, 7, 6, 5, 6, 4, 5, 3, 2, 3, 1, 0):
        s.call("queue_depth", {}, {"depth": depth})


@case()
def pagination_by_the_last_time_seen(s):
    for n in range(20):
        s.call("get_events", {"before": 1_780_000_000 - 900 * n}, [s.prose(5) for _ in range(3)])


@case()
def a_cursor_whose_pages_all_look_alike(s):
    cursor = None
    for _ in range(15):
        args, cursor = {"cursor": cursor}, s.hex(24)
        s.call("purge_expired", args, {"deleted": 500, "has_more": True, "next_cursor": cursor})


@case()
def an_editor_tool_with_a_command_and_an_echo(s):
    source = s.prose(150)
    for noun in NOUNS[:12]:
        args = {"command": "str_replace", "path": "/repo/a.py", "old_str": "x", "new_str": noun}
        s.call("editor", args, f"The file /repo/a.py has been edited. Here is the result: {source} {noun}")
        s.fail("bash", {"command": "pytest -x"}, "FAILED tests/test_a.py::test_total - assert 3 == 4")


@case()
def a_script_rewritten_and_run_each_time(s):
    for noun in NOUNS[:8]:
        s.call("bash", {"command": f"cat > fix.py << 'EOF'\nimport {noun}\nEOF"}, "")
        s.call("bash", {"command": "python fix.py"}, "no change in the output")


@case()
def sending_one_notice_to_many_ids(s):
    members = [f"U{s.hex(9).upper()}" for _ in range(30)]
    s.call("list_members", {}, members)
    for member in members:
        answer = {
            "ok": True,
            "channel": "general",
            "warning": "this method is deprecated and will be removed in a later version",
        }
        s.call("slack", {"user": member, "text": "The office is closed on Friday"}, answer)


@case()
def scanning_many_images_that_are_all_clean(s):
    for noun in NOUNS[:20]:
        answer = "Scan finished. The image has zero known vulnerabilities at or above the chosen severity."
        s.call("bash", {"command": f"trivy image --severity HIGH registry/{noun}:latest"}, answer)


@case()
def looking_for_one_word_in_many_places(s):
    for noun in NOUNS[:15]:
        s.call("grep", {"pattern": "old api key", "path": f"services/{noun}"}, "No matches found")


@case(quiet=False)
def looking_in_many_places_with_a_tool_that_fails_on_no_match(s):
    for noun in NOUNS[:12]:
        s.fail("bash", {"command": f"grep -rn TODO services/{noun}"}, "exit code 1")


@case(quiet=False)
def rejecting_each_bad_row_of_a_batch(s):
    for noun in NOUNS[:30]:
        if s.random.random() < 0.6:
            s.fail("import_contact", {"name": f"{noun} smith", "email": f"{noun}@a.test"}, "409: already exists")
        else:
            s.call("import_contact", {"name": f"{noun} smith", "email": f"{noun}@a.test"}, "imported")
