terraform {
  backend "http" {}
}

variable "servers" {
  type = number
}

resource "terraform_data" "cluster" {
  triggers_replace = var.servers

  provisioner "local-exec" {
    command = "sh provision.sh ${var.servers}"
  }
}

output "servers" {
  value = terraform_data.cluster.triggers_replace
}
