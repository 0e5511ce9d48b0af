"""Jinja that goes before a chat template which knows nothing of tools, and teaches it them.

It rewrites `messages` into plain ones, with calls in the format of Hermes. Since it is a part of
the template, an exported tokenizer gives the same prompts.
"""

_REWRITE = r"""{%- set tool_state = namespace(messages=[], text='', after_tool=false) %}
{%- for tool_message in messages %}
    {%- if tool_message.tool_calls %}
        {%- set tool_state.text = tool_message.content or '' %}
        {%- for tool_call in tool_message.tool_calls %}
            {%- set given = tool_call.function.arguments %}
            {%- set tool_state.text = tool_state.text ~ ('\n' if tool_state.text else '')
                ~ '<tool_call>{"name": ' ~ (tool_call.function.name | tojson) ~ ', "arguments": '
                ~ (given if given is string else given | tojson) ~ '}</tool_call>' %}
        {%- endfor %}
        {%- set tool_state.messages = tool_state.messages
            + [{'role': 'assistant', 'content': tool_state.text}] %}
    {%- elif tool_message.role == 'tool' and not HAS_TOOL_ROLE %}
        {%- set tool_state.text = (tool_state.text ~ '\n' if tool_state.after_tool else '')
            ~ '<tool_response>' ~ tool_message.content ~ '</tool_response>' %}
        {%- set tool_state.messages =
            (tool_state.messages[:-1] if tool_state.after_tool else tool_state.messages)
            + [{'role': 'user', 'content': tool_state.text}] %}
    {%- else %}
        {%- set tool_state.messages = tool_state.messages + [tool_message] %}
    {%- endif %}
    {%- set tool_state.after_tool = tool_message.role == 'tool' %}
{%- endfor %}
{%- set messages = tool_state.messages %}
{%- if tools %}
    {%- set tool_state.text = 'You can call these tools:\n' %}
    {%- for tool in tools %}
        {%- set tool_state.text = tool_state.text ~ ((tool.function or tool) | tojson) ~ '\n' %}
    {%- endfor %}
    {%- set tool_list = tool_state.text
        ~ 'To call one, write <tool_call>{"name": NAME, "arguments": {...}}</tool_call>' %}
    {%- if messages[0].role == 'system' %}
        {%- set messages = [{'role': 'system', 'content': messages[0].content ~ '\n\n' ~ tool_list}]
            + messages[1:] %}
    {%- elif HAS_SYSTEM_ROLE %}
        {%- set messages = [{'role': 'system', 'content': tool_list}] + messages %}
    {%- else %}
        {%- set messages = [{'role': 'user', 'content': tool_list ~ '\n\n' ~ messages[0].content}]
            + messages[1:] %}
    {%- endif %}
    {%- set tools = none %}
{%- endif %}
"""


def with_tools(template: str, *, has_system_role: bool, has_tool_role: bool) -> str:
    """Return the template with tools. A role that it lacks is written as the user's."""
    rewrite = _REWRITE.replace("HAS_SYSTEM_ROLE", str(has_system_role).lower())
    return rewrite.replace("HAS_TOOL_ROLE", str(has_tool_role).lower()) + template
