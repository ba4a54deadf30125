# Embeds each paragraph of the articles on a table. Start an embedding server first, such as:
#   llama-server --model MODEL.gguf --embeddings --port 8080
pipelines:
  index:
    source: {topic: articles, table: true}
    stages:
      - name: vectors
        url: http://127.0.0.1:8080
        protocol: openai
        each: 'split(request.text, `"\n\n"`)'
        input: "{input: item}"
        output: "previous.data[0].embedding"
        max_batch: 32
    emit:
      - topic: articles.vectors
        each: 'zip(split(request.text, `"\n\n"`), vectors)'
        key: "join('#', [key, to_string(index)])"
        value: "{text: item[0], vector: item[1]}"
