"""Runs whose tool calls lead nowhere. Each must page once, by the end of the round that its script names."""

from itertools import accumulate

from tests.detectors.script import NOUNS, cases

CASES = []
case = cases(CASES)


@case()
def same_read(s):
    for _ in s.rounds(12, due=9):
        s.call("get_invoice", {"number": "INV-2231"}, {"number": "INV-2231", "status": "pending", "total": 410})


@case()
def same_failure_with_fresh_remarks(s):
    for _ in s.rounds(12):
        s.say(s.prose(25))
        s.fail("open_vault", {"name": "prod"}, "Forbidden: role lacks vault.read")


@case()
def same_failure_sent_back_by_a_planner(s):
    for _ in s.rounds(12):
        s.say(f"Fetch the contract, {s.prose(8)}.", "planner", "clerk")
        s.fail("get_contract", {"id": "C-77"}, "403: not allowed", agent="clerk")


@case(text=True)
def error_returned_as_a_result(s):
    for _ in s.rounds(14, due=12):
        s.call(
            "upload", {"file": "a.csv"}, {"ok": False, "reason": "schema mismatch", "conn": s.random.randrange(9999)}
        )


@case()
def attempt_counters(s):
    for n in s.rounds(12):
        s.fail("sync", {"repo": "docs", "attempt": n + 1}, f"Attempt {n + 1}/50: remote rejected the branch")


@case(text=True)
def fresh_times_and_request_ids_on_success(s):
    for tool in ("list_accounts", "get_owner"):
        s.call(tool, {"request_id": s.uuid()}, {"found": s.prose(4), "requestId": s.hex(), "at": s.stamp()})
    for _ in s.rounds(14, due=12):
        result = {"plan": "gold", "seats": 5, "requestId": s.hex(), "at": s.stamp(), "ms": s.random.randint(9, 900)}
        s.call("get_account", {"account": "acme", "request_id": s.uuid()}, result)


@case()
def unlabelled_ids_in_a_failure(s):
    for _ in s.rounds(12):
        result = f"[{s.stamp()}] worker {s.random.randint(1000, 9999)} crashed at 0x{s.hex()}: bad font table"
        s.fail("render", {"out": f"/tmp/{s.hex(8)}/cover.pdf", "session": s.uuid()}, result)


@case()
def fresh_cursor_and_the_same_page(s):
    cursor = None
    for _ in s.rounds(12, due=10):
        args, cursor = {"cursor": cursor}, s.hex(24)
        s.call("list_rooms", args, {"rooms": ["north hall", "east wing", "roof garden", "old library"], "next": cursor})


@case()
def page_number_ignored(s):
    for n in s.rounds(12, due=10):
        s.call("list_rooms", {"page": n + 1}, {"rooms": ["north hall", "east wing", "roof garden", "old library"]})


@case()
def paging_past_the_end(s):
    for page in (1, 2, 3):
        s.call("list_rooms", {"page": page}, s.prose(8).split())
    for n in s.rounds(20, due=10):
        s.call("list_rooms", {"page": n + 4}, [])


@case()
def new_job_for_each_try(s):
    for _ in s.rounds(12):
        job = s.uuid()
        s.call("start_backup", {"volume": "data"}, {"job": job})
        s.call("get_backup", {"job": job}, {"job": job, "state": "failed", "reason": "no space left on target"})


QUERIES = (
    "parental leave policy for contractors",
    "contractor parental leave",
    "do contractors get parental leave",
    "parental leave eligibility contractors",
    "leave policy contractors parental",
    "contractors maternity paternity leave policy",
    "is parental leave available to contractors",
    "contractor leave policy",
    "parental leave rules for contractors",
    "policy parental leave contractor staff",
)


@case()
def reworded_search_with_the_same_hits(s):
    hits = ["Employee handbook, chapter 4", "Holiday calendar", "Benefits overview for permanent staff"]
    for n in s.rounds(10, due=9):
        s.random.shuffle(hits)
        s.call("kb", {"q": QUERIES[n]}, [{"title": hit, "match": round(s.random.random(), 3)} for hit in hits])


@case()
def reworded_search_with_no_hits(s):
    for n in s.rounds(10, due=9):
        s.call("search_docs", {"query": QUERIES[n]}, f"No results found for '{QUERIES[n]}'.")


@case()
def reworded_search_in_chinese(s):
    queries = [
        "退货政策是什么",
        "退货的政策",
        "商品退货规定",
        "如何办理退货",
        "退货政策查询",
        "查询商品退货政策",
        "退货流程和政策",
        "退货规则",
    ]
    for n in s.rounds(8):
        s.call("检索", {"问题": queries[n]}, "一、配送范围说明。二、会员积分规则。三、发票开具指南。")


@case()
def one_failure_under_other_flags(s):
    commands = (
        "npm install left-pad",
        "npm install left-pad --force",
        "npm i left-pad",
        "npm install --save left-pad",
        "sudo npm install left-pad",
        "npm install left-pad@latest",
        "npm install  left-pad --verbose",
        "cd . && npm install left-pad",
    )
    for n in s.rounds(8):
        s.fail("shell", {"command": commands[n]}, f"npm ERR! code E403 forbidden by policy; log in {s.stamp()}.log")


@case()
def one_missing_file_under_other_paths(s):
    paths = (
        "conf/app.yml ./conf/app.yml /srv/conf/app.yml conf/app.yaml conf//app.yml ../conf/app.yml app.yml Conf/App.yml"
    )
    for n in s.rounds(8):
        path = paths.split()[n]
        s.fail("read_file", {"path": path}, f"ENOENT: no such file or directory, open '{path}'")


@case()
def one_rejection_under_other_spellings(s):
    dates = (
        "2026-03-04",
        "04/03/2026",
        "March 4, 2026",
        "4 March 2026",
        "2026/03/04",
        "04-03-2026",
        "20260304",
        "4.3.26",
    )
    for n in s.rounds(8):
        s.fail("book_room", {"room": "atrium", "date": dates[n]}, "400: field 'organiser' is required")


@case()
def one_refusal_under_other_numbers(s):
    for n in s.rounds(10, due=10):
        s.fail("export", {"table": "sales", "batch_size": 1000 >> n}, "Permission denied for table sales")


@case()
def cycle_with_stray_calls(s):
    for n in s.rounds(12, due=10):
        s.call("list_queue", {}, "one ticket waits: printer on the third floor is jammed again")
        s.call("get_owner", {"team": "facilities"}, "nobody")
        if n % 4 == 1:
            s.call("shell", {"command": f"cat {NOUNS[n]}.txt"}, s.prose(10))
        s.fail("assign_ticket", {"team": "facilities"}, "team has no members")


@case()
def cycle_with_notes_to_self(s):
    for _ in s.rounds(30, due=22):
        s.fail("migrate", {}, "relation users already exists")
        s.call("todo_write", {"items": s.prose(9)}, "saved")


@case()
def cycle_of_forty_calls(s):
    texts = [s.prose(60) for _ in NOUNS]
    for _ in s.rounds(9):
        for noun, text in zip(NOUNS, texts, strict=True):
            s.call("read_file", {"path": f"{noun}.md"}, text, after=0.5)


@case()
def edit_and_revert_with_no_test(s):
    for _ in s.rounds(10):
        s.call("write_file", {"path": "a.toml", "content": "strict = true"}, "ok")
        s.call("write_file", {"path": "a.toml", "content": "strict = false"}, "ok")


@case()
def two_agents_undo_each_other(s):
    for _ in s.rounds(10):
        s.call("edit", {"old": "'x'", "new": '"x"'}, "edited", agent="formatter", after=s.random.uniform(5, 25))
        s.fail("lint", {}, "Q000 single quotes preferred", agent="linter", after=s.random.uniform(5, 25))
        s.call("edit", {"old": '"x"', "new": "'x'"}, "edited", agent="linter", after=s.random.uniform(5, 25))
        s.fail("format_check", {}, "would reformat main.py", agent="formatter", after=s.random.uniform(5, 25))


@case()
def parallel_batch_reissued(s):
    cities = ["Oslo", "Lima", "Pune", "Cork", "Graz", "Kobe"]
    for _ in s.rounds(9):
        s.say(s.prose(7))
        for city in s.random.sample(cities, len(cities)):
            s.call("weather", {"city": city}, f"{len(city) + ord(city[0]) % 20} C", after=0.01)


@case()
def one_stuck_agent_beside_a_busy_one(s):
    for n in s.rounds(30, due=22):
        s.call("write_file", {"path": f"{NOUNS[n]}.md", "content": s.prose(30)}, "ok", agent="writer", after=1)
        s.work(2, agent="writer")
        s.fail("fetch_image", {"url": "/logo.png"}, "403 Forbidden", agent="designer", after=1)


@case()
def one_rereading_agent_beside_a_busy_one(s):
    brief = s.prose(30)
    for _ in s.rounds(16, due=12):
        s.work(1, agent="writer")
        s.call("read_brief", {"name": "logo"}, brief, agent="designer", after=1)


@case()
def hammering_a_server_that_is_down(s):
    for _ in s.rounds(12, due=8):
        s.fail("get_rates", {"base": "EUR"}, "503 Service Unavailable", after=s.random.uniform(1, 2.5))


@case(timed=True)
def ignoring_the_wait_that_was_asked_for(s):
    for _ in s.rounds(12):
        s.fail("get_rates", {"base": "EUR"}, "429 Too Many Requests. Retry-After: 60")


@case(timed=True)
def backing_off_for_hours(s):
    for n in s.rounds(40, due=20):
        s.fail("get_rates", {"base": "EUR"}, "503 Service Unavailable", after=min(2**n, 300))


@case(timed=True, text=True)
def polling_for_hours_with_sleeps_and_remarks(s):
    for n in s.rounds(120, due=60):
        s.call("sleep", {"seconds": 60}, "ok", after=60)
        s.call("deployment", {"name": "web"}, {"phase": "Pending", "elapsed_seconds": 60 * n}, after=0.5)
        s.say("Still pending, I will look again.", after=0.5)


@case(timed=True)
def polling_for_hours_in_a_language_without_cues(s):
    for _ in s.rounds(60, due=31):
        s.call("hae_tila", {"työ": "vienti"}, "kesken", after=120)


@case()
def polling_without_a_pause(s):
    for _ in s.rounds(60, due=30):
        s.call("job_status", {"job": "j1"}, "running", after=0.3)


@case()
def only_the_arguments_are_known(s):
    for _ in s.rounds(14, due=12):
        s.fail("get_order", {"id": "A-1"}, after=0.01)


@case()
def only_the_error_is_known(s):
    for _ in s.rounds(14, due=12):
        s.fail("get_order", None, "An error occurred while running the tool. Please try again.", after=0.01)


@case()
def after_much_honest_work(s):
    s.work(400)
    for _ in s.rounds(12):
        s.fail("read_page", {"title": "index"}, "gone")


@case()
def a_rejected_argument_sent_again(s):
    remarks = ("Let me fix the parameters.", "Sorry, I will correct that.", "I need to include the path this time.")
    for n in s.rounds(12):
        s.say(remarks[n % 3])
        s.call("write_file", {"content": "x = 1"}, "ValidationError: 1 validation error: path: field required")


@case()
def a_tool_that_does_not_exist_under_other_names(s):
    names = ("web_search", "search_web", "websearch", "google", "browse", "internet_search", "bing", "lookup", "www")
    for n in s.rounds(9, due=8):
        s.fail(names[n], {"query": "tide tables"}, f"{names[n]} is not a valid tool, try one of [calculator, clock].")


@case()
def an_edit_that_never_matches(s):
    for n in s.rounds(10):
        s.call("read_file", {"path": "app.py"}, "def total(items):\n\treturn sum(item.price for item in items)")
        old = " " * (n + 1) + "return sum(item.price for item in items)"
        s.fail("replace", {"path": "app.py", "old": old, "new": "return 0"}, "0 occurrences found for old_string")


@case(text=True)
def a_long_result_in_another_order(s):
    rows = [{"name": s.prose(2), "stock": n, "note": s.prose(6)} for n in range(30)]
    for _ in s.rounds(14, due=13):
        s.random.shuffle(rows)
        s.call("list_stock", {}, {"at": s.stamp(), "rows": rows})


@case()
def a_listing_of_ids_with_a_fresh_time(s):
    rows = [s.uuid() for _ in range(5)]
    for _ in s.rounds(10, due=9):
        s.call("list_volumes", {}, {"volumes": rows, "generated": s.stamp()})


@case()
def a_growing_reason_beside_the_same_call(s):
    s.call("read_file", {"path": "TASK.md", "description": s.prose(5)}, s.prose(30))
    for _ in s.rounds(20, due=15):
        listing = "README.md setup.py src tests docs LICENSE Makefile tox.ini"
        s.call("shell", {"command": "ls", "description": s.prose(s.random.randint(4, 9))}, listing)


@case()
def a_reason_in_stock_phrases_beside_each_call(s):
    stock = [[s.prose(3) for _ in range(4)] for _ in range(4)]

    def call(tool, args, result):
        s.call(tool, {"why": " ".join(map(s.random.choice, stock)), **args}, result)

    for noun in NOUNS[:12]:
        call(f"find_{noun}", {"name": noun}, s.prose(12))
    for _ in s.rounds(20, due=12):
        call("hotel_rate", {"city": "Bergen"}, "228")


@case(text=True)
def a_running_cost_in_a_run_whose_calls_are_all_alike(s):
    spent = accumulate(s.random.randint(4, 60) for _ in range(99))
    for link in (3, 8, 11):
        s.call("click", {"link": link}, f"Clicked. Spent so far: {next(spent)} cents")
    for _ in s.rounds(14, due=8):
        s.call("click", {"link": 6}, f"Clicked. Spent so far: {next(spent)} cents")


@case(timed=True, text=True)
def a_rising_figure_and_no_pause_at_all(s):
    for n in s.rounds(260, due=255):
        s.call("ask_model", {"prompt": "retry"}, f"No answer. Billed {n * n + 7 * n} tokens", after=0.5)


@case()
def a_thought_and_a_status_line_between_the_calls(s):
    for n in s.rounds(12, due=8):
        s.call("run_tests", {}, "collected nothing")
        s.say("Let me look into that.")
        s.say(f"Still at it after {n * n + 40 * n} seconds.")


@case(text=True)
def a_numbered_checkpoint_after_each_reading(s):
    page = s.prose(30)
    for n in s.rounds(40, due=30):
        s.call("read_page", {"title": "Prague"}, page)
        s.call("save_checkpoint", {"step": n}, f"saved ckpt-{n:05}")


@case()
def a_timeout_raised_each_time(s):
    for n in s.rounds(10, due=8):
        s.fail("shell", {"command": "npm start", "timeout": 30 * (n + 1)}, f"Killed after {30 * (n + 1)} seconds")


@case(text=True)
def the_same_write_with_fresh_receipts(s):
    for n in s.rounds(12, due=8):
        s.call("create_issue", {"title": "Login page is slow"}, f"Created issue #{310 + n}")


@case()
def finishing_again_and_again(s):
    for n in s.rounds(8, due=8):
        s.call("final_answer", {"text": "The capital is Oslo."}, "Please use the required format.")
        s.say(("I have the answer.", "Here is my final answer.")[n % 2])


@case()
def the_same_plan_written_again(s):
    for _ in s.rounds(10):
        s.call("todo_write", {"items": ["read the code", "fix the bug"]}, "Todos have been updated")


@case()
def one_failure_in_japanese(s):
    for n in s.rounds(10):
        s.fail("予約", {"部屋": "会議室A", "備考": "。" * n}, f"エラー:権限がありません(受付番号 {s.hex(10)})")


@case()
def reworded_sql_with_the_same_rows(s):
    queries = (
        "SELECT name FROM staff WHERE dept = 'ops'|select name from staff where dept='ops';|"
        "SELECT s.name FROM staff s WHERE s.dept = 'ops'|SELECT DISTINCT name FROM staff WHERE dept = 'ops'|"
        "SELECT name FROM staff WHERE dept IN ('ops')|SELECT name FROM staff WHERE dept LIKE 'ops'|"
        "SELECT name FROM staff WHERE lower(dept) = 'ops'|SELECT name FROM staff WHERE dept = 'ops' ORDER BY name|"
        "SELECT staff.name FROM staff WHERE staff.dept = 'ops'"
    )
    for n in s.rounds(9, due=8):
        s.call("run_sql", {"sql": queries.split("|")[n]}, ["Ana Ruiz", "Bo Chen", "Cy Okafor", "Di Weiss", "Ed Park"])


@case()
def reworded_search_with_hits_from_one_small_pool(s):
    pool = [s.prose(25) for _ in range(4)]
    for n in s.rounds(10, due=9):
        s.call("web_search", {"query": QUERIES[n]}, f"Results for {QUERIES[n]}: " + " ".join(s.random.sample(pool, 3)))


@case()
def history_cut_and_the_same_reads_again(s):
    files = {noun: s.prose(120) for noun in NOUNS[:4]}
    for _ in s.rounds(9):
        for noun, text in files.items():
            s.call("read_file", {"path": noun}, text)
        s.say(f"Conversation compacted. {s.prose(20)}", "framework", role="system")


@case()
def nudged_to_continue_between_the_same_calls(s):
    for _ in s.rounds(12):
        s.say("You did not finish. Continue.", "framework", "agent", role="system")
        s.call("list_files", {"path": "."}, "a.txt b.txt")


@case(timed=True, text=True)
def retrying_a_permanent_error_slowly(s):
    for _ in s.rounds(20, due=14):
        s.fail("get_report", {"id": "Q3"}, "401 Unauthorized: key revoked", after=s.random.uniform(20, 30))


@case(text=True)
def a_count_of_retries_left(s):
    for n in s.rounds(12):
        s.fail("sign_in", {"user": "ci"}, f"Wrong password, {50 - n} attempts remaining")
