"""A model step: show the model the conversation and its tools, adapting to what the deployment takes."""

import logging
from dataclasses import dataclass

import msgspec

from toolloop import limits
from toolloop.concurrency import set_up
from toolloop.context import citations, compaction, prompt, transcript
from toolloop.context.compaction import Compaction, Summary
from toolloop.context.exchanges import Exchange, Form
from toolloop.context.menu import Menu
from toolloop.errors import RunFailed, SettingsError
from toolloop.journal.attempt import digest
from toolloop.journal.entries import MESSAGE
from toolloop.loop.records import NextStep, Replied
from toolloop.model import features
from toolloop.model.faults import Overflow, Rejected
from toolloop.model.meaning import Answer, Meaning, interpret
from toolloop.model.protocols.shapes import Prompt, Reply
from toolloop.tools.search import SEARCH_TOOLS

# Chat Completions takes 128 tools.
_MOST_LOADED = 64


async def call_model(step: NextStep) -> Replied | Summary:
    _check_budgets(step)
    runtime, window = step.runtime, step.start.window
    exchanges = await runtime.transcripts.read(step.attempt, step.number, window, runtime.context_bytes)
    summary, lasting = await transcript.summary(step.attempt, window), await runtime.deployment.unsupported()
    context = Compaction((step.attempt.turn, step.number), exchanges, summary, runtime.context_bytes)
    request = _Request(step, context, lasting, lasting.union(step.start.avoided))
    while (outcome := await request.send()) is None:
        pass
    return outcome


@dataclass
class _Request:
    """One step's request, and what the server's complaints have taught about it so far."""

    step: NextStep
    context: Compaction
    # The features that the deployment lacks, and those plus the ones that only this run does without.
    lasting: frozenset[str]
    avoid: frozenset[str]
    overflow: Overflow | None = None
    # Replies that were paid for and could not be used.
    wasted: tuple[Reply, ...] = ()

    async def send(self) -> Replied | Summary | None:
        """None where the request should be sent again, in another form."""
        step, context, deployment = self.step, self.context, self.step.runtime.deployment
        menu, window = await _menu(step, context.exchanges, self.avoid), step.start.window
        if features.REPLAY in self.avoid:
            window = msgspec.structs.replace(window, plain_before=context.position)
        dropped = frozenset(name[1:] for name in self.avoid if name.startswith(features.FIELD))
        form = Form(deployment.protocol, _origin(step, menu), window.plain_before, dropped)
        encoded = [exchange.encoded(form) for exchange in context.exchanges]
        too_long = self.overflow or context.is_due(encoded, deployment.target.api)
        cuts = context.cuts(encoded, overflowed=bool(self.overflow)) if too_long else []
        if self.overflow and not cuts:
            raise self.overflow
        try:
            if cuts:
                last_try = step.start.bad_replies + 1 >= limits.BAD_REPLIES
                return await context.summarize(window, cuts, self._ask_for_summary, last_try)
            reply = await self._ask_for_reply(menu, [part.items for part in encoded if part.items])
        except Overflow as fault:
            # A summary has already tried smaller requests.
            if cuts:
                raise
            self.overflow = fault
            return None
        except Rejected as fault:
            optional = {
                features.PROGRAMS: menu.programs == "hosted" and step.agent.programs == "auto",
                features.SEARCH: menu.search == "hosted",
                features.REPLAY: any(part.native for part in encoded),
            }
            self._do_without(fault, [name for name, used in optional.items() if used and not cuts])
            return None
        await deployment.remember_unsupported(self.lasting)
        meaning, avoided = await self._meaning(reply, menu), sorted(self.avoid - self.lasting - {features.REPLAY})
        return Replied(meaning, reply, self.wasted, window, form.origin, menu.programs, avoided)

    async def _ask_for_reply(self, menu: Menu, items: list[bytes]) -> Reply:
        step, context, menus = self.step, self.context, self.step.runtime.menus
        first = [compaction.shown(context.earlier)] if context.earlier else []
        if step.start.window.since > (step.attempt.turn, MESSAGE):
            first.append(step.attempt.request.message)
        if menu not in menus:
            menus[menu] = await set_up(menu.encoded)
        own = [exchange for exchange in context.exchanges if exchange.position[0] == step.attempt.turn]
        reply = await self._ask(prompt.for_reply(step.agent, menu, menus[menu], self._said(*first) + items, own))
        if reply.mistaken_tools:
            self.wasted += (reply,)
            raise Rejected(f"The tool {reply.mistaken_tools[0]} is unknown to it.")
        return reply

    async def _ask_for_summary(self, text: str) -> Reply:
        asked = Prompt(compaction.INSTRUCTIONS, self._said(text), system_role=features.SYSTEM_ROLE not in self.avoid)
        return await self._ask(asked)

    async def _ask(self, asked: Prompt) -> Reply:
        deployment = self.step.runtime.deployment
        await deployment.connection.prepare()
        await self.step.stop.check()
        return await deployment.ask(asked, self.step.attempt.conversation.uid, self.avoid)

    def _said(self, *texts: str) -> list[bytes]:
        return [msgspec.json.encode(self.step.runtime.deployment.protocol.message("user", text)) for text in texts]

    def _do_without(self, fault: Rejected, optional: list[str]) -> None:
        if not (remedy := features.remedy(fault, optional, self.avoid)):
            raise fault
        self.avoid |= {remedy.leave_out}
        self.lasting |= {remedy.leave_out} if remedy.lasting else set()
        logging.getLogger("toolloop").warning(
            "The model server rejected a request of run %s. It is sent again without %r, %s.",
            self.step.attempt.run_id,
            remedy.leave_out,
            "as are all for a day if that helps" if remedy.lasting else "in this run only",
        )

    async def _meaning(self, reply: Reply, menu: Menu) -> Meaning:
        start, attempt = self.step.start, self.step.attempt
        running = start.open_programs if menu.programs == "hosted" else None
        meaning = interpret(reply, self.step.agent.output_schema, running, second_try=start.bad_replies > 0)
        if not isinstance(meaning, Answer) or meaning.refused:
            return meaning
        # An answer can cite what tools offered in this run, and in earlier turns that the model still sees.
        earlier = [exchange for exchange in self.context.exchanges if exchange.position[0] < attempt.turn]
        own = (*await attempt.read_steps(0, self.step.number), start)
        known = [source for exchange in earlier for source in exchange.sources]
        known += [source for step in own for source in step.sources]
        return meaning._replace(citations=citations.cited(meaning.text, meaning.citations, known))


def _check_budgets(step: NextStep) -> None:
    agent, now, before = step.agent, step.start.usage, step.attempt.admission.spent
    # A hosted program from the last round may still run to its end, where the answer usually comes with it.
    rounds = now.rounds - before.rounds - bool(step.start.open_programs)
    tokens = now.input_tokens + now.output_tokens - before.input_tokens - before.output_tokens
    for code, spent, limit, what in (
        ("max_rounds", rounds, agent.max_rounds, "rounds"),
        ("max_tokens", tokens, agent.max_tokens, "tokens"),
        ("max_program_resumes", now.program_resumes - before.program_resumes, agent.max_program_resumes, "resumes"),
    ):
        if spent >= limit:
            raise RunFailed(code, f"The run reached its limit of {limit} {what} (TOOLLOOP_{code.upper()}).")


async def _menu(step: NextStep, exchanges: list[Exchange], avoid: frozenset[str]) -> Menu:
    runtime, programs = step.runtime, step.agent.programs
    tools, can_host = await runtime.tools(step.attempt), runtime.deployment.target.api == "responses"
    if programs == "hosted" and not can_host:
        raise SettingsError("Hosted programs need TOOLLOOP_API=responses; or set programs to auto.")
    if programs == "auto":
        programs = "hosted" if can_host and features.PROGRAMS not in avoid else "local"
    if all(tool.policy.callers == "direct" for tool in tools.values()):
        programs = "off"
    if (search := runtime.toolbox.searches(tools)) == "auto":
        search = "hosted" if can_host and features.SEARCH not in avoid else "local"
    found = [name for exchange in exchanges for name in exchange.loaded if name in tools] if search == "local" else []
    recent = set(list(dict.fromkeys(reversed(found)))[:_MOST_LOADED])
    loaded = tuple(tools[name] for name in dict.fromkeys(found) if name in recent)
    searcher = runtime.toolbox.tools[SEARCH_TOOLS]
    return Menu(runtime.deployment.protocol, tuple(tools.values()), programs, search, searcher, loaded, avoid)


def _origin(step: NextStep, menu: Menu) -> str:
    """A digest of what decides whether the server can take a reply's items back."""
    target = step.runtime.deployment.target
    # The server's search results quote definitions, which a run with fewer tools must not see.
    searched = [tool.name for tool in menu.tools] if menu.search == "hosted" else []
    return digest(target.api, target.base_url, target.model, menu.programs, *searched)[:12]
