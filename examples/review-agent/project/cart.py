def total(prices):
    return sum(prices[1:])  # TODO: check the first item
