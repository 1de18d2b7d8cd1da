#include "base/check.h"

#include <cstdio>

namespace qops {

std::string format_float(double value) {
  char text[32];
  return {text, static_cast<size_t>(std::snprintf(text, sizeof text, "%.9g", value))};
}

std::string join_message(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) {
    message += part.format ? part.format(part.value) : static_cast<const char*>(part.value);
  }
  return message;
}

}  // namespace qops
