"""Agent files for a test, and a model that answers each agent in its own way."""

from tests.support.model import say


def write_agents(folder, **files):
    """Each agent's fields, as YAML. Its instructions are "You are NAME."."""
    folder.mkdir(exist_ok=True)
    for name, fields in files.items():
        (folder / f"{name}.agent.md").write_text(f"---\n{fields}\n---\nYou are {name}.\n")
    return folder


def agent_of(seen):
    return seen.instructions.removeprefix("You are ").partition(".")[0]


def by_agent(**turns):
    """Each agent's turns in order, then its last result as the answer. It keeps no state, so a crash can repeat it."""

    def reply(seen):
        own = turns[agent_of(seen)]
        done = sum(item.get("role") == "assistant" or item.get("type") == "reasoning" for item in seen.items)
        return own[done] if done < len(own) else say(str(seen.results[-1]))

    return reply
