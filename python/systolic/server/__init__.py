"""The server of `systolic serve`: OpenAI's images API in front of a model that stays loaded.

One process speaks HTTP, and each replica of the model has a process of its own. A replica that is busy, crashes or is
killed for its memory therefore holds up no answer but its own.

    service   listens, and stops on a signal
    app       has the routes, behind `guards`
    bodies    reads a request within `limits`, into the `fields` of the API
    catalog   says what the server offers, and turns those fields into a request for pictures
    jobs      is the queue that the replicas share
    answers   turns the events of a job into JSON or server-sent events
"""
