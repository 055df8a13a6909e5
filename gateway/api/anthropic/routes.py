"""POST /v1/messages, and the route that counts one."""

from functools import partial

from litestar.types import ASGIApp
from msgspec import Struct

from gateway.api.anthropic.body import CountTokensBody, MessagesBody, to_chat, to_request
from gateway.api.anthropic.reply import MessageReply, MessageWriter
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.reply import reply
from gateway.api.http.routing import SSE, route


class MessageTokens(Struct):
    input_tokens: int


@route(
    "POST",
    "/v1/messages",
    "Answer a conversation, as Anthropic's API does",
    body=MessagesBody,
    reply=MessageReply,
    other_types=(SSE,),
)
async def create_message(exchange: Exchange, body: MessagesBody) -> ASGIApp:
    request = await exchange.caller.compute(to_request, body, HostedTools(exchange))
    return await reply(exchange, body, request, partial(MessageWriter, body), body.stream)


@route(
    "POST",
    "/v1/messages/count_tokens",
    "Count a conversation's tokens, as Anthropic's API does",
    body=CountTokensBody,
    reply=MessageTokens,
)
async def count_message_tokens(exchange: Exchange, body: CountTokensBody) -> MessageTokens:
    chat = await exchange.caller.compute(to_chat, body, HostedTools(exchange))
    card = exchange.service.find(exchange.caller, body.model, "generate").card
    return MessageTokens(await exchange.service.count(exchange.caller, card, chat))


ROUTES = [create_message, count_message_tokens]
