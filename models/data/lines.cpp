#include "models/data/lines.hpp"

#include <algorithm>
#include <utility>

#include "models/data/glimpse.hpp"

namespace headrace::models {
namespace {

constexpr std::uint64_t line_block_bytes = 1 << 16;
constexpr std::size_t longest_line_mib = 64;

}  // namespace

Result<std::optional<LineReader::Line>> LineReader::next() {
  while (buffer_offset_ + start_ < file_->size()) {
    ++line_;
    const std::size_t length = TRY(buffer_line());
    const std::string_view rest = std::string_view(buffer_).substr(start_);
    const Line line{.place = {.offset = buffer_offset_ + start_, .bytes = length, .line = line_},
                    .text = rest.substr(0, length)};
    start_ += length + (rest.substr(length).starts_with("\r\n") ? 2 : 1);
    if (!trimmed_text(line.text).empty()) {
      return std::optional(line);
    }
  }
  return std::optional<Line>();
}

Result<std::size_t> LineReader::buffer_line() {
  std::size_t length = 0;
  while (true) {
    const std::string_view rest = std::string_view(buffer_).substr(start_);
    while (length < rest.size() && rest[length] != '\n' && rest[length] != '\r') {
      ++length;
    }
    const std::uint64_t unread = file_->size() - (buffer_offset_ + buffer_.size());
    if (length + 1 < rest.size() || unread == 0) {
      return length;
    }
    if (length > longest_line_mib << 20U) {
      return fail(Code::file, "{}, line {}: it is longer than {} MiB; give each record a line",
                  file_->path(), line_, longest_line_mib);
    }
    buffer_.erase(0, start_);
    buffer_offset_ += std::exchange(start_, 0);
    const std::size_t kept = buffer_.size();
    buffer_.resize(kept + std::min(unread, line_block_bytes));
    TRY(file_->read(buffer_offset_ + kept,
                    std::as_writable_bytes(std::span(buffer_).subspan(kept))));
  }
}

std::string_view trimmed_text(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(text.starts_with(utf8_mark) ? utf8_mark.size() : 0);
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

}  // namespace headrace::models
