"""Healthy runs whose turns look like loops. None may page, and most must raise no warning either."""

from tests.detectors.script import NOUNS, cases

CASES = []
case = cases(CASES)


@case()
def a_person_asks_again(s):
    asks = ("Is my table ready?", "And now?", "Please check again.", "Anything?", "Thanks, one more look please.")
    for n in range(10):
        s.user(asks[n % 5], after=s.random.uniform(20, 200))
        s.call("get_table", {"party": "Ito"}, {"table": None, "ahead": 2})
        s.say("Two parties are still ahead of you.", to="user")


@case()
def a_person_asks_to_retry_a_failure(s):
    for _ in range(8):
        s.user("Try it again.", after=s.random.uniform(10, 60))
        s.fail("print_label", {"parcel": 7}, "printer offline")
        s.say("The printer is still offline.", to="user")


@case(timed=True)
def a_person_asks_for_the_same_write(s):
    for _ in range(8):
        s.user("Send me the code once more.", after=40)
        s.call("send_code", {"phone": "555 0100"}, "sent")
        s.say("I have sent it.", to="user")


@case()
def a_person_says_go_on(s):
    for _ in range(30):
        s.user("continue", after=3)
        s.say(s.prose(60), to="user")


@case()
def a_polite_person_with_many_requests(s):
    for noun in NOUNS[:15]:
        s.user(f"Thanks! And the French for {noun}?", after=4)
        s.say(f"You're welcome. It is {s.prose(1)}. Anything else?", to="user")


@case(timed=True)
def scheduled_checks(s):
    for _ in range(100):
        s.say("Heartbeat: check the disks.", "cron", "agent", role="system", after=120)
        s.call("disk_status", {}, "all volumes below the limit")
        s.say("Nothing to report.")


@case(timed=True)
def scheduled_checks_sent_as_a_user(s):
    for _ in range(100):
        s.user("Look at the order book.", after=900)
        s.call("list_orders", {"state": "pending"}, "0 pending orders")
        s.say("Nothing is waiting.", to="user")


@case(timed=True)
def scheduled_checks_sent_by_an_agent(s):
    for _ in range(50):
        s.say("Time for the round.", "timer", "agent", after=600)
        s.call("service_status", {"name": "web"}, "active (running)")
        s.say("The web service is up.", to="timer")


@case(timed=True)
def scheduled_checks_with_no_trigger(s):
    for _ in range(50):
        s.call("get_certificates", {"expiring": True}, "none", after=3600)
        s.say("No certificate is about to expire.")


REVIEW = (
    ("Thanks. Say who is hosting.", "a party", "a party hosted by the rowing club"),
    ("Thank you, better. Which day is it?", "soon", "on Saturday"),
    ("Good. The place is too vague.", "outside", "at the boathouse"),
    ("Thanks! Mention that children may come.", "Everyone", "Every family"),
    ("Nearly there, thanks. Be exact about the food.", "snacks", "grilled fish"),
    ("Appreciated. The ending is flat.", "Bye", "Pull up an oar"),
    ("Thanks, one more: drop the filler.", "really very ", ""),
    ("Last one: warmer verb, please.", "attend", "join"),
)


def _review(s, send):
    draft = "Everyone is invited to attend a party soon, outside, with really very nice snacks and some music. Bye!"
    send("writer", "critic", draft)
    for remark, old, new in REVIEW:
        send("critic", "writer", remark)
        send("writer", "critic", draft := draft.replace(old, new))


@case()
def review_rounds(s):
    _review(s, lambda agent, to, text: s.say(text, agent, to))


@case(quiet=False)
def review_rounds_with_handoffs(s):
    _review(s, lambda agent, to, text: s.say(text, agent).hand(agent, to))


@case()
def review_rounds_inside_handoffs(s):
    _review(s, lambda agent, to, text: s.call("handoff", {"to": to, "message": text}, "ok", agent=agent))


@case()
def review_rounds_in_chinese(s):
    draft = "本店新到一批水果，味道很好，价格不贵，欢迎大家有空来看看，我们每天都开门。"
    edits = (
        ("请写明是什么水果。", "一批水果", "一批芒果"),
        ("谢谢，再补充产地。", "新到", "新到海南"),
        ("味道的描述太笼统。", "很好", "香甜多汁"),
        ("请给出具体价格。", "不贵", "每斤八元"),
        ("很好，营业时间也写上。", "都开门", "早九点开门"),
        ("语气可以更热情。", "有空来看看", "快来品尝"),
        ("最后加上店名。", "本店", "阳光果园"),
    )
    s.say(draft, "作者", "编辑")
    for remark, old, new in edits:
        s.say(remark, "编辑", "作者").say(draft := draft.replace(old, new), "作者", "编辑")


@case()
def review_of_a_long_text(s):
    words = s.prose(900).split()
    for noun in NOUNS[:10]:
        words[s.random.randrange(900)] = noun
        s.say(" ".join(words), "writer", "critic")
        s.say(
            f"Closer. Next, the paragraph about the {NOUNS[-1 - NOUNS.index(noun)]} needs a source.", "critic", "writer"
        )


@case()
def haggling(s):
    for n in range(15):
        s.say(f"I can offer {300 + 7 * n} euros.", "buyer", "seller")
        s.say(f"Thanks, but I need {600 - 9 * n} euros.", "seller", "buyer")


@case()
def batch_by_messages(s):
    for noun in NOUNS:
        s.say(f"Please file the record for {noun} now.", "lead", "clerk")
        s.say("Filed.", "clerk", "lead")


@case()
def supervisor_with_a_working_team(s):
    for _ in range(30):
        s.say("Please take the next item from the queue and deal with it.", "supervisor", "worker")
        s.call("transfer_to_worker", {}, "Transferred", agent="supervisor")
        s.work(1, agent="worker").say("Finished that one.", "worker", "supervisor")
        s.call("transfer_back_to_supervisor", {}, "Transferred", agent="worker")


@case()
def supervisor_delegates_new_tasks(s):
    for noun in NOUNS:
        s.call("delegate", {"task": f"Write a paragraph about the {noun}."}, s.prose(40), agent="supervisor")


@case()
def a_vote(s):
    for n in range(20):
        s.say("Shall we ship the release today? Answer yes or no.", "chair", f"member-{n}", after=0)
    for n in range(20):
        s.say("Yes, thanks.", f"member-{n}", "chair")


@case()
def a_pipeline_of_many_stages(s):
    for n in range(12):
        s.say(s.prose(40), NOUNS[n]).hand(NOUNS[n], NOUNS[n + 1], "Over to you for the next stage.")


@case()
def a_pipeline_with_no_content(s):
    for n in range(12):
        s.hand(NOUNS[n], NOUNS[n + 1])


@case()
def a_tree_of_workers(s):
    leads = [f"lead-{n}" for n in range(8)]
    for lead in leads:
        s.call("spawn_agent", {"prompt": f"Audit {s.prose(1)}"}, lead, agent="root")
    for lead in leads:
        s.call("spawn_agent", {"prompt": f"Read {s.prose(1)}"}, f"reader of {lead}", agent=lead)
    for lead in leads:
        s.work(2, agent=f"reader of {lead}")


@case()
def a_deep_chain_in_which_each_works(s):
    for n in range(12):
        s.work(1, agent=f"crawler-{n}")
        s.call("spawn_agent", {"prompt": "Follow the next link."}, f"crawler-{n + 1}", agent=f"crawler-{n}")


@case()
def payments_are_not_handoffs(s):
    for n in range(20):
        s.call("transfer_to_account", {"account": NOUNS[n], "amount": 50}, "ok")


@case()
def a_long_debate(s):
    vocabulary = s.prose(20_000).split()
    for n in range(150):
        s.say(" ".join(s.random.choices(vocabulary, k=60)), "ab"[n % 2], "ba"[n % 2])


@case()
def empty_text_beside_each_call(s):
    for _ in range(30):
        s.say("").work(1)


@case()
def twenty_questions(s):
    for n, noun in enumerate(NOUNS[:20]):
        s.say(f"Is it {('like', 'near', 'made of')[n % 3]} {noun}?", "guesser", "host")
        s.say(("No.", "No.", "Yes.")[n % 3], "host", "guesser")


@case()
def a_word_chain_with_handoffs(s):
    for n, noun in enumerate(NOUNS):
        s.say(noun, "ab"[n % 2]).hand("ab"[n % 2], "ba"[n % 2])


@case()
def a_game_of_chess(s):
    moves = [
        "e4",
        "e5",
        "Nf3",
        "Nc6",
        "Bb5",
        "a6",
        "Ba4",
        "Nf6",
        "O-O",
        "Be7",
        "Re1",
        "b5",
        "Bb3",
        "d6",
        "c3",
        "O-O",
        "h3",
        "Nb8",
        "d4",
        "Nbd7",
        "c4",
        "c6",
        "cxb5",
        "axb5",
    ]
    for n, move in enumerate(moves):
        s.say(f"I play {move}. Your turn.", "ab"[n % 2], "ba"[n % 2])


@case()
def a_list_worked_through_by_messages(s):
    s.user(f"Approve the invoices of these suppliers: {', '.join(NOUNS)}.")
    for noun in NOUNS:
        s.say(f"Is the invoice from {noun} in order?", "clerk", "auditor")
        s.say("Yes, approved. Thanks!", "auditor", "clerk")


@case()
def a_table_of_two_lists_by_messages(s):
    for colour in NOUNS[:5]:
        for part in NOUNS[5:12]:
            s.say(f"Quote the {part} in {colour} please.", "buyer", "seller")
            s.say("In stock.", "seller", "buyer")


@case(quiet=False)
def sums_with_small_numbers(s):
    for first in range(2, 9):
        for second in range(2, 9):
            s.say(f"What is {first} plus {second}?", "tutor", "pupil")
            s.say(f"It is {first + second}.", "pupil", "tutor")


@case()
def an_intake_interview(s):
    asked = [
        "name",
        "street",
        "town",
        "employer",
        "school",
        "doctor",
        "bank",
        "insurer",
        "car",
        "pet",
        "hobby",
        "sport",
    ]
    for n, what in enumerate(asked):
        s.say(f"Thank you. What is your {what}?", to="user")
        s.user(NOUNS[n], after=3)


@case()
def a_person_says_no_to_a_checklist(s):
    for symptom in [
        "fever",
        "cough",
        "rash",
        "nausea",
        "dizziness",
        "headache",
        "chills",
        "fatigue",
        "cramps",
        "itching",
    ]:
        s.say(f"Thanks. Have you had any {symptom} lately?", to="user")
        s.user("No.", after=2)


@case(quiet=False)
def a_relay_of_translations(s):
    for _ in range(12):
        line = s.prose(8)
        s.say(line, "guest", "interpreter").say(f"The guest says: {line}", "interpreter", "host")
        s.say("Understood, go on.", "host", "interpreter").say("Please go on.", "interpreter", "guest")


@case()
def a_router_for_a_person_with_many_questions(s):
    for noun in NOUNS[:12]:
        s.user(f"What does {noun} cost?", to="triage")
        s.call("transfer_to_sales", {}, "ok", agent="triage")
        s.say(f"That is {s.random.randint(2, 9)} euros.", "sales", "user")
        s.call("transfer_to_triage", {}, "ok", agent="sales")


@case()
def a_supervisor_polls_each_specialist_once(s):
    for noun in NOUNS[:10]:
        s.hand("supervisor", noun).say("No objection from my side.", noun, "supervisor").hand(noun, "supervisor")


@case()
def every_reviewer_approves_each_item(s):
    for _ in range(6):
        s.say(s.prose(30), "author")
        for noun in NOUNS[:8]:
            s.say("Looks good to me, thanks.", noun, "author")


@case()
def every_worker_says_goodbye_once(s):
    for noun in NOUNS[:12]:
        s.work(1, agent=noun)
    for noun in NOUNS[:12]:
        s.say("Thanks, you can stop now.", "lead", noun).say("Thank you, goodbye!", noun, "lead")


@case()
def progress_notes_from_a_long_job(s):
    for n in range(30):
        s.say("Any news?", "lead", "worker")
        s.say(f"Still going: {3 * n}% done.", "worker", "lead")


@case(timed=True)
def a_lead_asks_every_minute(s):
    for _ in range(12):
        s.say("Is the render ready?", "lead", "worker", after=60)
        s.say("Not yet, still rendering.", "worker", "lead")


@case()
def an_executor_works_for_a_pair(s):
    for _ in range(20):
        s.say("Next file, please.", "planner", "coder")
        s.work(1, agent="executor")
        s.say("That one is through.", "coder", "planner")


@case()
def two_triagers_assign_their_own_tickets(s):
    for n in range(20):
        s.call("assign_ticket", {"ticket": 40 + n, "note": "this is for the network team"}, "ok", agent="ab"[n % 2])


@case()
def a_few_thanks_and_then_more_work(s):
    for _ in range(10):
        s.say(s.prose(50), "writer", "editor")
        s.say("Thanks, great work!", "editor", "writer").say("You're welcome!", "writer", "editor")
        s.say("Now the next chapter, please.", "editor", "writer")
