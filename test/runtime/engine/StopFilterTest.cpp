// The stop filter against a search of the whole text after each piece.
#include "runtime/engine/StopFilter.h"

#include <gtest/gtest.h>
#include <random>

namespace diecast::test {

TEST(StopFilterTest, ShowsNoPartOfAStopThatSpansTokens) {
  runtime::StopFilter filter({"bc"});
  EXPECT_EQ(filter.push("ab"), "a");
  EXPECT_EQ(filter.push("cd"), "");
  EXPECT_TRUE(filter.stopped());
  EXPECT_EQ(filter.finish(), "");
}

TEST(StopFilterTest, NamesTheStopThatStartsFirst) {
  runtime::StopFilter filter({"cd", "bcd", "d"});
  EXPECT_EQ(filter.push("abcde"), "a");
  EXPECT_EQ(filter.matchedStop(), "bcd");
}

TEST(StopFilterTest, ReleasesAFalseStart) {
  runtime::StopFilter filter({"bc"});
  EXPECT_EQ(filter.push("ab"), "a");
  EXPECT_EQ(filter.push("db"), "bd");
  EXPECT_EQ(filter.finish(), "b");
}

TEST(StopFilterTest, OnlyAStopThatSpellsAHiddenTokenSeesIt) {
  runtime::StopFilter filter({"a<x>b", "x"});
  EXPECT_EQ(filter.push("ca"), "c");
  EXPECT_EQ(filter.pushHidden("<x>"), "");
  EXPECT_EQ(filter.pushHidden("<x>"), "a");
  EXPECT_EQ(filter.push("ba"), "b");
  EXPECT_EQ(filter.pushHidden("<y>"), "");
  EXPECT_EQ(filter.pushHidden("<x>"), "");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.push("bd"), "");
  EXPECT_TRUE(filter.stopped());
  EXPECT_EQ(filter.finish(), "");
}

TEST(StopFilterTest, AgreesWithASearchOfTheWholeText) {
  std::mt19937 random(1);
  auto word = [&](size_t least) {
    std::string text(least + random() % 4, ' ');
    for (char &letter : text)
      letter = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    std::string first = word(1);
    std::string second = word(2);
    runtime::StopFilter filter({first, second});
    std::string whole;
    std::string shown;
    size_t match = std::string::npos;
    for (int count = 0; count < 8 && match == std::string::npos; ++count) {
      std::string piece = word(0);
      whole += piece;
      shown += filter.push(piece);
      match = std::min(whole.find(first), whole.find(second));
      ASSERT_EQ(filter.stopped(), match != std::string::npos);
    }
    ASSERT_EQ(shown + filter.finish(), whole.substr(0, match));
  }
}

} // namespace diecast::test
