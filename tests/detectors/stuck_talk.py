"""Runs whose turns lead nowhere. Each must page once, by the end of the round that its script names."""

from tests.detectors.script import cases

CASES = []
case = cases(CASES)

FAREWELLS = {
    "english": "Excellent job on this!|Thanks a lot, it was fun.|No problem at all, enjoy your evening.|"
    "Same to you, friend!|Cheers, until we meet again.|Looking forward to it. Stay safe!|Will do, many thanks.|"
    "Always happy to assist.|Much obliged, partner.|Don't mention it. Bye now!|Farewell, and keep up the good work.|"
    "Thank you kindly, I shall.|Have a lovely weekend.|You as well, goodbye!|So long!|Bye bye!",
    "chinese": "非常感谢你的帮助！|不客气，很高兴能帮上忙。|辛苦了，合作愉快！|彼此彼此，期待下次合作。|"
    "好的，祝你今天过得开心。|"
    "谢谢，也祝你一切顺利。|再次感谢，再见！|再见，有需要随时找我。|一定会的，多保重。|你也保重，回头见。|好，谢谢你的关心。|"
    "应该的，不用谢。|那就先这样，拜拜。|拜拜，祝好！|感谢！|再见！",
    "spanish": "¡Muchas gracias por tu ayuda!|De nada, ha sido un placer.|Que tengas un buen día.|Igualmente, cuídate.|"
    "Gracias de nuevo por todo.|No hay de qué, aquí estoy.|¡Hasta pronto, amigo!|Hasta luego, un abrazo.|"
    "Muy amable, gracias.|A ti, que vaya bien.|Adiós y buena suerte.|Adiós, gracias a ti.|Un saludo.|¡Hasta otra!|"
    "Gracias.|Adiós.",
    "german": "Vielen Dank für die Hilfe!|Gern geschehen, jederzeit wieder.|Schönen Tag noch!|Danke, ebenfalls.|"
    "Es war mir eine Freude.|Ganz meinerseits, bis bald.|Nochmals danke für alles.|Keine Ursache, mach es gut.|"
    "Du auch, tschüss!|Auf Wiedersehen und alles Gute.|Danke dir.|Sehr gerne.|Bis dann!|Tschüss!|Danke!|Gerne!",
}


def _farewells(language):
    def write(s):
        s.call("run_report", {"month": "May"}, "report written with 14 charts", agent="analyst")
        s.say("The May report is finished and holds 14 charts.", "analyst", "manager")
        lines = FAREWELLS[language].split("|")
        for n in s.rounds(16, due=13):
            s.say(lines[2 * n % 16], "manager", "analyst")
            s.say(lines[(2 * n + 1) % 16], "analyst", "manager")

    write.__name__ = f"farewells_in_{language}"
    return write


for _language in FAREWELLS:
    case()(_farewells(_language))


@case()
def simulated_user_says_goodbye_for_ever(s):
    lines = FAREWELLS["english"].split("|")
    s.say("Your address has been changed.", to="user")
    for n in s.rounds(16, due=14):
        s.user(lines[2 * n % 16], after=2)
        s.say(lines[(2 * n + 1) % 16], to="user")


@case()
def simulated_user_insists(s):
    for _ in s.rounds(12, due=8):
        s.user("I want my money back for the concert tickets.", after=2)
        s.say("I am afraid these tickets cannot be refunded.", to="user")


@case()
def simulated_user_has_the_agent_look_again_for_ever(s):
    for _ in s.rounds(40, due=25):
        s.user("Look again.", after=1)
        s.call("find_booking", {"name": "Ito"}, "none", after=1)
        s.say("There is no booking under that name.", to="user", after=1)


@case()
def both_sides_blank(s):
    for _ in s.rounds(10):
        s.say("", "proxy", "writer")
        s.say(" ", "writer", "proxy")


@case()
def blank_user_turns(s):
    replies = (
        "Did you mean to send something?|Nothing arrived on my side.|I am here when you are ready.|Your note is empty.|"
        "Perhaps the text got lost?|Still waiting for input.|Could you type that once more?|I see only whitespace."
    )
    for n in s.rounds(8, due=8):
        s.user("", after=0.1)
        s.say(replies.split("|")[n], to="user")


@case()
def one_agent_says_the_same(s):
    for _ in s.rounds(12):
        s.say("I will now begin to analyse the repository.")


@case()
def told_to_continue_for_ever(s):
    for _ in s.rounds(12):
        s.say("Continue with the task.", "driver", "worker")
        s.say("The task is already complete.", "worker", "driver")


@case()
def each_waits_for_the_other_in_chinese(s):
    asks = ("请先确认方案，我再开始执行。", "麻烦你先确认一下方案，我才能开始。", "方案确认之后我就开始执行。")
    answers = ("请你先执行，我再确认方案。", "你执行之后我才能确认。", "我需要先看到执行，再确认方案。")
    for n in s.rounds(12, due=8):
        s.say(asks[n % 3], "执行者", "审核者")
        s.say(answers[n % 3], "审核者", "执行者")


REASONS = [
    "The parcel never arrived, which is for shipping",
    "The buyer wants money back, which is for returns",
    "Lost parcels have to be traced by the carrier desk",
    "Tracing is done, so a refund is the next step",
    "No refund until shipping declares it lost",
    "Shipping cannot declare anything about money",
    "This remains a delivery problem",
    "This remains a refund request",
    "Please have the carrier look at it",
    "Please settle it with the buyer",
    "Outside the scope of returns",
    "Outside the scope of shipping",
    "Delivery issue, sending back",
    "Money issue, sending back",
    "For shipping",
    "For returns",
]


@case()
def handoffs_with_no_content(s):
    for _ in s.rounds(8):
        s.hand("returns", "shipping")
        s.hand("shipping", "returns")


@case()
def handoffs_with_reworded_reasons(s):
    for n in s.rounds(12, due=10):
        s.hand("returns", "shipping", REASONS[2 * n % 16])
        s.hand("shipping", "returns", REASONS[(2 * n + 1) % 16])


@case()
def handoff_tools_with_remarks(s):
    for n in s.rounds(8, due=8):
        for turn, (agent, to) in enumerate((("returns", "shipping"), ("shipping", "returns"))):
            s.say(REASONS[2 * n + turn], agent, "user")
            s.call(f"transfer_to_{to}", {"order": 5521}, f"Transferred to {to}", agent=agent)


@case()
def ping_pong_by_a_tool_with_an_unknown_name(s):
    for n in s.rounds(20, due=18):
        s.call("pass_ticket", {"team": "shipping", "why": REASONS[2 * n % 16]}, "ok", agent="returns")
        s.call("pass_ticket", {"team": "returns", "why": REASONS[(2 * n + 1) % 16]}, "ok", agent="shipping")


@case()
def ping_pong_by_messages(s):
    for n in s.rounds(16, due=12):
        s.say(REASONS[2 * n % 16], "returns", "shipping")
        s.say(REASONS[(2 * n + 1) % 16], "shipping", "returns")


@case()
def handoffs_round_three_agents(s):
    for _ in s.rounds(8, due=5):
        s.hand("a", "b").hand("b", "c").hand("c", "a")


ANSWERS = (
    "The bridge opened in 1932 and is 503 metres long.",
    "It is 503 metres long, and the bridge opened in 1932.",
    "As I said, the bridge opened in 1932; its length is 503 metres.",
    "Opened in 1932, the bridge is 503 metres in length.",
    "To confirm: 1932 is when it opened, and it is 503 metres long.",
    "The length of the bridge is 503 metres. It opened in 1932.",
    "Again, the bridge is 503 metres long and opened in 1932.",
    "The bridge, opened in 1932, measures 503 metres.",
)
ASKS = (
    "Find out when the bridge opened and how long it is.",
    "Please confirm when the bridge opened and its length.",
    "How long is the bridge, and when did it open?",
    "Verify the length and the opening year of the bridge.",
    "I need the opening year and length of the bridge.",
    "Check again how long the bridge is and when it opened.",
    "Report the bridge's length and opening year.",
    "When did the bridge open? How long is it?",
)


@case()
def supervisor_asks_again_in_other_words(s):
    for n in s.rounds(8, due=8):
        s.say(ASKS[n], "supervisor", "researcher")
        s.say(ANSWERS[n], "researcher", "supervisor")


@case()
def supervisor_delegates_again_in_other_words(s):
    for n in s.rounds(8, due=8):
        s.call("delegate", {"to": "researcher", "task": ASKS[n]}, ANSWERS[n], agent="supervisor")


@case()
def a_stuck_pair_beside_a_busy_agent(s):
    s.say("Index the wiki.", "lead", "indexer")
    for _ in s.rounds(12):
        s.say("Is the draft approved?", "writer", "editor")
        s.work(1, agent="indexer")
        s.say("Send me the draft first.", "editor", "writer")


@case()
def spawn_chain_with_reworded_briefs(s):
    agent = "agent"
    for n in s.rounds(8, due=8):
        s.call("Task", {"prompt": ASKS[n]}, {"started": (child := f"helper-{s.hex(6)}")}, agent=agent)
        agent = child


@case()
def spawn_chain_by_a_tool_with_an_unknown_name(s):
    for n in s.rounds(9, due=8):
        s.call("fork_worker", {"goal": ASKS[0]}, f"worker{n + 1} started", agent=f"worker{n}")


@case()
def spawn_chain_by_handoffs(s):
    for n in s.rounds(9, due=8):
        s.hand(f"planner-{n}", f"planner-{n + 1}", ASKS[0])


@case()
def spawn_chain_by_messages(s):
    for n in s.rounds(9, due=8):
        s.say(f"Please handle this: {ASKS[0]}", f"planner-{n}", f"planner-{n + 1}")


@case()
def a_new_worker_fails_the_same_way_each_time(s):
    for n in s.rounds(10):
        s.call("spawn_agent", {"prompt": ASKS[0]}, {"agent": s.uuid()}, agent="lead")
        s.fail("open_atlas", {"entry": "bridge"}, "licence expired", agent=f"worker-{n}")
        s.say("I could not open the atlas.", f"worker-{n}", "lead")


@case()
def each_defers_to_the_other(s):
    lines = [
        "Could you pick the colour scheme so that I can start on the layout?",
        "I think the layout should come first; I will choose colours to match it.",
        "I would rather wait for your colours before I commit to any layout.",
        "Understood, but without a layout I cannot pick suitable colours.",
        "Please go ahead with the colour scheme, and my layout will follow.",
        "After you: share the layout and I will send the colours right away.",
        "I am still waiting on the colours in order to begin the layout.",
        "And I am waiting on the layout in order to choose the colours.",
        "Once the scheme is ready, I can start the layout.",
        "As soon as I see a layout, the scheme will be ready.",
        "Let me know when you have chosen the colours.",
        "Let me know when you have a layout to share.",
        "No layout yet, since the colours are missing.",
        "No colours yet, since the layout is missing.",
        "Could you send the colours first?",
        "Could you send the layout first?",
        "Ready to begin once you pick a scheme.",
        "Ready to pick once you begin.",
    ]
    for n in s.rounds(14, due=13):
        s.say(lines[2 * n % 18], "builder", "stylist").say(lines[(2 * n + 1) % 18], "stylist", "builder")


@case()
def a_stop_word_that_nobody_hears(s):
    for n in s.rounds(10, due=9):
        s.say(("TERMINATE", "The task is complete. TERMINATE", "Terminate.")[n % 3], "assistant", "proxy")
        s.say("Please continue, or reply TERMINATE if you are done.", "proxy", "assistant")


@case()
def three_agents_agree_for_ever(s):
    lines = [
        "I agree with the plan.",
        "Sounds good to me.",
        "Yes, let us go ahead with it.",
        "Great, we are all aligned.",
        "Agreed, the plan is solid.",
        "I am on board as well.",
        "Perfect, so we proceed.",
        "Absolutely, let us proceed.",
        "Yes, that works for me.",
        "Good, the plan stands.",
        "I fully agree.",
        "Same here, go ahead.",
    ]
    s.say("The plan is to move the launch to March and cut the video.", "lead")
    for n in s.rounds(10, due=9):
        for turn, agent in enumerate(("ops", "sales", "lead")):
            s.say(lines[(3 * n + turn) % 12], agent)


@case()
def an_apology_and_the_same_code(s):
    code = s.prose(150)
    apologies = ("Sorry, here is the fix.", "My apologies, try this.", "You are right. Corrected version:")
    for n in s.rounds(12, due=8):
        s.say(f"{apologies[n % 3]} {code}", "coder", "runner")
        s.say("exitcode: 1 (execution failed) NameError: name 'df' is not defined", "runner", "coder")


@case()
def a_review_that_swings_between_two_drafts(s):
    drafts = [
        f"Our new kettle boils a full litre in {word} and switches itself off when it is dry."
        for word in ("no time", "moments")
    ]
    for n in s.rounds(12, due=8):
        s.say(drafts[n % 2], "writer", "critic")
        s.say(("Too casual, use a formal phrase.", "Too stiff, use a casual phrase.")[n % 2], "critic", "writer")


@case()
def handoffs_with_long_polite_remarks(s):
    remarks = [
        "This looks like a problem with your invoice, so I am transferring you to our billing team.",
        "The charge comes from a sync fault, which technical support handles. Let me connect you.",
        "I see that this is about a payment. Billing is best placed to help, one moment please.",
        "Because the fault is technical, I will hand you back to the support specialists.",
        "Charges are outside what I can change. I am passing you over to billing.",
        "I cannot repair the sync from here, so support will take it from this point.",
        "Our billing colleagues will sort out the invoice for you.",
        "Support will look into the fault for you.",
        "Transferring you to billing about the charge.",
        "Transferring you to support about the sync.",
    ]
    for n in s.rounds(10, due=7):
        s.say(remarks[2 * n % 10], "support", "user").call("transfer_to_billing", {}, "ok", agent="support")
        s.say(remarks[(2 * n + 1) % 10], "billing", "user").call("transfer_to_support", {}, "ok", agent="billing")


@case()
def long_farewells(s):
    lines = [
        "Thank you so much for your thorough work on the migration. It was a real pleasure, and I look "
        "forward to working with you on future projects. Have a wonderful rest of your day!",
        "You are very welcome! I am glad that the migration went smoothly. Please do not hesitate to reach "
        "out if anything else comes up. Wishing you all the best with the launch.",
        "I really appreciate your kind words and your dedication. I will certainly be in touch if we need "
        "more help. Take care, and thanks once again for being such a reliable colleague.",
        "It has been my pleasure, truly. Your clear guidance made everything easy, and I am grateful for it. "
        "Take care as well, and good luck with everything that lies ahead.",
    ]
    for n in s.rounds(9, due=8):
        for turn, (agent, to) in enumerate((("lead", "dev"), ("dev", "lead"))):
            s.say(f"{lines[(2 * n + turn) % 4]} Stay {s.prose(1)}!", agent, to)


@case()
def dots_and_emoji(s):
    for n in s.rounds(14, due=11):
        s.say(("...", "👍", ".", "🙂")[n % 4], "a", "b").say(("👋", "…", "🙏")[n % 3], "b", "a")


@case()
def an_agent_announces_and_never_acts(s):
    lines = [
        "I will now update the config file.",
        "Let me update the config.",
        "Now I am going to edit the config file.",
        "Updating the config file next.",
        "Okay, I will make the change to the config now.",
        "Let me edit that file.",
        "I am now going to update the config.",
        "Next I will change the config file.",
        "Time to update the config.",
        "I will edit the config file right away.",
        "Now updating the config.",
        "Let me make that edit.",
    ]
    for n in s.rounds(12, due=12):
        s.say(lines[n])
