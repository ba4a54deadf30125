# A language model gives each ticket a team. Run it in this folder, with LLM_URL and LLM_MODEL set for your server.
models:
  sorter:
    url: ${LLM_URL:-http://127.0.0.1:8000}
    protocol: openai
    model: ${LLM_MODEL:-small}
    source: {topic: "${TICKETS:-support.inbox}"}
    prompt:
      system: You sort support tickets. Give the team, which is billing or support.
      user_file: ticket.jinja
      schema: team.schema.json
      max_tokens: 50
      temperature: 0
    results: failures
    emit:
      - {topic: "${SORTED:-support.sorted}", value: "merge(request, output)"}
