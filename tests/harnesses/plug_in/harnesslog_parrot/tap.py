from harnesslog.harnesses.seams import Seam


def seams(connect):
    def send(wrapped, parrot, args, kwargs):
        link = connect({})
        link.emit_prompt(args[0] if args else kwargs.get("prompt"))
        try:
            turn = wrapped(*args, **kwargs)
            link.emit("received", turn)
            return turn
        except Exception as error:
            link.emit_failure(error)
            raise
        finally:
            link.emit("closed", urgent=True)

    return [Seam("parrot", "Parrot._send", send, ["prompt"])]
