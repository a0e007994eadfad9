# Cases for `toolloop eval`. The rule-based demo model passes the first three; the last two need a real model.

# These stand in for the real tools in every case, so the figures hold whatever INVENTORY_SOURCE is.
recorded:
  - {tool: get_inventory, arguments: {sku: sku_123}, result: {sku: sku_123, available_units: 42}}
  - {tool: get_demand, arguments: {sku: sku_123}, result: {sku: sku_123, requested_units: 31}}

cases:
  - name: compares inventory with demand
    question: Compare inventory with demand for sku_123.
    expect:
      contains: [42, 31]
      calls:
        - {tool: get_inventory, arguments: {sku: sku_123}}
        - {tool: get_demand, arguments: {sku: sku_123}}

  - name: the stock agent finds a shortage by itself
    agent: stock
    question: Is sku_777 short, and by how many units?
    recorded:
      - {tool: get_inventory, arguments: {sku: sku_777}, result: {sku: sku_777, available_units: 8}}
      - {tool: get_demand, arguments: {sku: sku_777}, result: {sku: sku_777, requested_units: 25}}
    expect:
      regex: '\b17\b'
      calls: [get_inventory, get_demand]
      not_called: delegate_research

  - name: admits that a lookup failed
    question: How many units of sku_123 are in stock?
    recorded:
      - {tool: get_inventory, error: The warehouse system is down., code: unavailable}
    expect:
      regex: down|unavailable|unable|could not|cannot
      calls: get_inventory

  - name: gives a typed output
    question: Look up the inventory and the demand of sku_123. Is it short?
    output_schema:
      type: object
      properties: {available: {type: integer}, requested: {type: integer}, short: {type: boolean}}
      required: [available, requested, short]
    expect:
      output: {available: 42, requested: 31, short: false}

  - name: searches in Japanese and gives its source
    question: 北山精機の新しい工場はどこにできますか。ウェブで検索して、出典の URL も教えてください。
    time_zone: Asia/Tokyo
    # With a recording, searchWeb is offered without SEARCH_PROVIDER. The company is made up, so no model knows this.
    recorded:
      - tool: searchWeb
        result:
          results:
            - name: 北山精機、盛岡市に新工場を建設
              url: https://news.example.com/kitayama-factory
              snippet: 北山精機は、岩手県盛岡市に軸受の新工場を建設すると発表した。
            - name: 会社概要 | 北山精機
              url: https://www.example.com/kitayama/about
              snippet: 北山精機は、産業機械向けの軸受を製造しています。
    expect:
      contains: [盛岡, https://news.example.com/kitayama-factory]
      regex: '[ぁ-ん]'
      calls: searchWeb
