"""The `openai` client's calls. A frame's `source` names its call.

sent          a `wire.Request`
received      a `wire.Received`: a whole response, or an event of a stream
read          the caller is waiting for more of the body
input_ended   the body has ended; with data, by the stream's own `[DONE]`
failed        a `wire.Failure`
left          the caller cancelled the call, or closed or dropped its response
"""
