#include "tensorpipe_like/text.h"

#include <gtest/gtest.h>

#include <string>

namespace tensorpipe_like {
namespace {

TEST(Printable, EscapesWhatCanSteerATerminal) {
  EXPECT_EQ(Printable(std::string("a\0\n\x1b\x7f", 5)), R"(a\x00\x0a\x1b\x7f)");
  EXPECT_EQ(Printable("\xc2\x9b"), R"(\xc2\x9b)");          // A C1 control.
  EXPECT_EQ(Printable("\xe2\x80\xa8"), R"(\xe2\x80\xa8)");  // A line separator.
  EXPECT_EQ(Printable("\xe2\x80\xae\xe2\x80\xac"),
            R"(\xe2\x80\xae\xe2\x80\xac)");  // Right to left, and back.
}

TEST(Printable, EscapesInvalidUtf8AndKeepsTheRest) {
  EXPECT_EQ(Printable("größe 重み 🙂"), "größe 重み 🙂");
  EXPECT_EQ(Printable("\x9b\xff"), R"(\x9b\xff)");
  EXPECT_EQ(Printable("\xc1\x81"), R"(\xc1\x81)");          // Overlong.
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");  // A surrogate.
  EXPECT_EQ(Printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");
  EXPECT_EQ(Printable("\xe9\x87 \xe9\x87"), R"(\xe9\x87 \xe9\x87)");
}

TEST(Printable, CutsBetweenCharacters) {
  const std::string start(1023, 'a');
  EXPECT_EQ(Printable(start + "重み"), start + "重...");
  EXPECT_EQ(Printable(start + "a"), start + "a");
}

TEST(Quote, KeepsANameInsideItsQuotesAndIsNotEscapedAgain) {
  const std::string quoted = Quote("a\" at \\x0a\n");
  EXPECT_EQ(quoted, R"("a\" at \\x0a\x0a")");
  EXPECT_EQ(Printable(quoted), quoted);
}

}  // namespace
}  // namespace tensorpipe_like
