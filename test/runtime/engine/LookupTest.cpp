// Prompt lookup, against a search of every earlier place.
#include "runtime/engine/Lookup.h"

#include <gtest/gtest.h>
#include <random>

namespace diecast::test {
namespace {

/// How many of the ids before `end` equal the last of the text.
int64_t sharedSuffix(std::span<const int32_t> text, int64_t end) {
  int64_t length = 0;
  while (length < end && text[end - 1 - length] == text[text.size() - 1 - length])
    ++length;
  return length;
}

TEST(LookupTest, FindsTheLongestSuffixThatOccurredBefore) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    runtime::Lookup lookup;
    std::vector<int32_t> text;
    while (text.size() < 300) {
      text.push_back(static_cast<int32_t>(random() % (1 + seed % 8)) << seed % 20);
      lookup.add(text.back());
      int64_t longest = 0;
      for (int64_t end = 1; end < std::ssize(text); ++end)
        longest = std::max(longest, sharedSuffix(text, end));
      ASSERT_EQ(lookup.size(), text.size());
      ASSERT_EQ(lookup.match().length, longest) << seed;
      ASSERT_LT(lookup.match().next, std::ssize(text));
      ASSERT_TRUE(longest == 0 || sharedSuffix(text, lookup.match().next) == longest) << seed;
    }
  }
}

TEST(LookupTest, GoesOnAsTheTextDidAndThenInACycle) {
  std::vector<int32_t> text = {9, 2, 7, 1, 2, 3, 4, 1, 2};
  runtime::Lookup lookup;
  for (int32_t id : text)
    lookup.add(id);
  EXPECT_EQ(lookup.continuation(text, 7), (std::vector{3, 4, 1, 2, 3, 4, 1}));
}

/// A search would take half a trillion comparisons here.
TEST(LookupTest, TakesAMillionEqualIds) {
  runtime::Lookup lookup;
  for (int count = 0; count < 1'000'000; ++count)
    lookup.add(5);
  EXPECT_EQ(lookup.match().length, 999'999);
}

} // namespace
} // namespace diecast::test
