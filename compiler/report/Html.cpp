// Escaping, numbers and tables for the report.
#include "compiler/report/Html.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace diecast::report {

std::string escape(llvm::StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text), stream);
  return escaped;
}

std::string code(llvm::StringRef name) {
  std::string escaped = escape(name);
  return "<code>" + llvm::join(llvm::split(escaped, '.'), ".<wbr>") + "</code>";
}

std::string describeCount(double count) {
  if (count < 1000)
    return compose("{0:f0}", count);
  llvm::StringRef prefixes = "kMGTPE";
  for (count /= 1000; count >= 1000; count /= 1000)
    prefixes = prefixes.drop_front();
  return compose("{0:f2} {1}", count, prefixes.front());
}

std::string describeSeconds(double seconds) {
  return seconds < 1e-3 ? compose("{0:f1} µs", seconds * 1e6) : compose("{0:f2} ms", seconds * 1e3);
}

std::string describeShare(double part, double whole) {
  return compose(R"(<span class="share" style="--part:{0:f1}%">{0:f1}%</span>)",
                 whole > 0 ? 100 * part / whole : 0);
}

std::string table(const Row &headings, llvm::ArrayRef<Row> rows, size_t firstNumber) {
  std::string html = "<div class=\"wide\"><table>\n";
  auto addRow = [&](const char *tag, const Row &cells) {
    html += "<tr>";
    for (auto [index, cell] : llvm::enumerate(cells))
      html += compose("<{0}{1}>{2}</{0}>", tag, index < firstNumber ? "" : " class=\"n\"", cell);
    html += "</tr>\n";
  };
  addRow("th", headings);
  for (const Row &row : rows)
    addRow("td", row);
  return html + "</table></div>\n";
}

std::string swatch(size_t number) {
  return compose("<i class=\"c{0}\"></i>", number % colourCount);
}

std::string label(double x, double y, llvm::StringRef anchor, llvm::StringRef text) {
  return compose("<text x=\"{0:f1}\" y=\"{1:f1}\" text-anchor=\"{2}\">{3}</text>\n", x, y, anchor,
                 text);
}

} // namespace diecast::report
